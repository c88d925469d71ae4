"""The manual names only pages, commands, options and keys that exist."""

import re
import tomllib

import pytest
import typer

from nightbench.cli import build_app
from nightbench.config.loading import Config
from support import ROOT

pages = pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)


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


@pages
def test_configurations_are_valid(page):
    for text in re.findall(r"```toml\n(.*?)```", page.read_text(), re.S):
        assert Config.model_validate({"store": "store", "folder": "."} | tomllib.loads(text))


def code_of(page):
    text = page.read_text()
    return "\n".join(re.findall(r"```(?:sh|console|bash)\n.*?```", text, re.S) + re.findall(r"`[^`\n]+`", text))
