"""Runs the manual's examples, in a project that has what they name.

The benchmarks of benchmarks.md need torch, and run in test_suite_docs.py. The tutorial has a test of its own.
"""

import contextlib
import glob
import json
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest
import typer

from histories import night, noisy, store_night, store_nights
from nightbench.cli import build_app
from nightbench.config.loading import load_config
from nightbench.experiments.judging import judge_run
from nightbench.records import Case, Metric, Result
from nightbench.report import site
from support import PAGES, ROOT, commit, examples, git, sql, write
from tiny_wheels import make_wheel

# The other commands download torch, start Prefect or call Slack. Their own tests run them, and here they are parsed.
RUN_HERE = {"init", "import", "export", "sql", "findings", "backtest", "gate", "remeasure", "speedup", "report"}
SUITE = """
    import dep, lib
    from nightbench import *

    @benchmark
    def attention():
        return Step(lambda: None, metrics=lambda _: [Metric("cost", lib.COST * dep.COST, "J")])
"""


def pages_with(*languages):
    pages = [page for page in PAGES if page.stem not in ("tutorial", "performance") and examples(page, *languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def commands_of(page):
    """The words of each line that runs nightbench, and of each query within the text."""
    lines = [line.removeprefix("$ ") for block in examples(page, "sh", "console") for line in block.splitlines()]
    lines += re.findall(r"""`(nightbench sql ["'][^`]+)`""", page.read_text())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("nightbench ")]


def execute(words):
    """As a shell would, but in this process, since starting Python takes longer than most of them. Gives the code."""
    *words, output = [word for word in words if word != ">"] if ">" in words else [*words, "printed"]
    words = [name for word in words for name in (sorted(glob.glob(word)) or [word])]  # noqa: PTH207
    with Path(output).open("w") as file, contextlib.redirect_stdout(file):
        return build_app()(words, standalone_mode=False) or 0


def parse(words):
    command = typer.main.get_command(build_app())
    while words and words[0] in getattr(command, "commands", ()):
        command, words = command.commands[words[0]], words[1:]
    command.make_context("nightbench", list(words))


@pytest.fixture
def finding(store, monkeypatch):
    """Results of every kind in the store, and files to import. Gives the id of an open finding."""
    monkeypatch.setattr(typer, "launch", lambda page: Path(page).read_text())
    monkeypatch.setattr(site, "_vega", lambda: "")  # bundling takes seconds, and no page is opened
    [finding] = judge_run(load_config(), store, store_nights(store, [*noisy(8), 1.5, 1.5, 1.5])).new
    for number, label in enumerate(["monday", "tuesday"], 20):
        store_night(store, night(number, "run", label=label), {"matmul": 1})
    backends = [
        Result(
            case=Case("models", "step", {"model": "dlrm", "mode": "eval", "backend": backend}),
            hardware="A100",
            status="ok",
            metrics=[Metric("latency", seconds, "s")],
        )
        for backend, seconds in {"eager": 3, "inductor": 2, "openxla": 1}.items()
    ]
    store.add(night(30), *backends)
    [table] = examples(ROOT / "docs/importing.md", "csv")
    write("history.csv", table)
    write("history/june.csv", table)
    report = json.dumps({"machine_info": {}, "benchmarks": [{"name": "test_sum", "stats": {"median": 1}}]})
    write(".benchmarks/linux/0042_release.json", report)
    write("old-results/june.json", report)
    return finding.id


@pages_with("sh", "console")
def test_commands(page, request):
    for block in examples(page, "sh"):
        subprocess.run(["sh", "-n"], input=block, text=True, check=True)
    for words in commands_of(page):
        parse(words[: words.index(">")] if ">" in words else words)
        if words[0] in RUN_HERE:
            finding = request.getfixturevalue("finding")
            assert execute([finding if word == "3f9a" else word for word in words]) == 0, words


def test_the_comparisons_and_bisections(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("UV_DEFAULT_INDEX", tmp_path_factory.mktemp("index").as_uri())
    make_wheel("wheels", "dep", "1.0", "COST = 1")
    write("suite.py", SUITE)
    settings = """
        project = {repo = "repo", ref = "main"}
        environments.stable = {requirements = "dep", find_links = "wheels"}
        environments.nightly = {requirements = "dep", find_links = "wheels"}
        suites.models = {source = "suite.py", environment = "stable", budget = 0.001}
        compare.metrics = "cost"
    """
    write("nightbench.toml", settings)
    for cost, name in ((1, "v1.2"), (2, "my-branch")):
        commit("repo", {"lib.py": f"COST = {cost}"})
        git("repo", "tag", name)
        assert execute(["run"]) == 0
    runs = iter(row["run_id"] for row in sql("FROM runs ORDER BY timestamp"))
    for words in commands_of(ROOT / "docs/comparing.md"):
        assert execute([next(runs) if re.fullmatch(r"\d{8}-\d{6}-\w+", word) else word for word in words]) == 0, words


@pages_with("python")
def test_python(page, request):
    for code in examples(page, "python"):
        if "@benchmark" in code:
            assert code in examples(ROOT / "docs/benchmarks.md", "python"), "only those are measured"
        else:
            request.getfixturevalue("finding")
            exec(code, {})


@pages_with("toml")
def test_configurations(page):
    for text in examples(page, "toml"):
        suites = tomllib.loads(text).get("suites", {})
        for source in re.findall(r'source = "(.*\.py)"', text):
            write(source, "")
        assert set(load_config(write("nightbench.toml", text)).suites) >= set(suites)
