"""The manual names only pages, commands and options that exist. test_doc_examples.py runs its examples."""

import re

import pytest
import typer

from nightbench.cli import build_app
from nightbench.config.loading import Config
from support import PAGES, examples

pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pages
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@pages
def test_commands_and_their_options_exist(page):
    root = typer.main.get_command(build_app())
    for name, rest in re.findall(r"(?:^|`|\$ |bin/)nightbench ([a-z]+)([^`#|&\n]*)(?=[`#|&]|$)", code_of(page), re.M):
        command = root.commands[name]
        family = [command, *getattr(command, "commands", {}).values()]
        known = {
            option for one in family for parameter in one.params for option in parameter.opts + parameter.secondary_opts
        }
        assert set(re.findall(r" (--[a-z-]+)", rest)) <= known | {"--help"}, f"nightbench {name}{rest}"


def test_every_command_and_every_key_of_the_configuration_is_in_the_manual():
    manual = "\n".join(code_of(page) + "".join(examples(page, "toml")) for page in PAGES)
    schema = Config.model_json_schema()
    keys = {key for section in (schema, *schema["$defs"].values()) for key in section.get("properties", ())}
    names = (keys - {"folder"}) | set(typer.main.get_command(build_app()).commands)
    assert names - set(re.findall(r"\w+", manual)) == set()


def code_of(page):
    return "\n".join(examples(page, "sh", "console") + re.findall(r"`[^`\n]+`", page.read_text()))
