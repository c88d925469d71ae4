"""The guards of pitfalls.py that are no other module's business, and the truth of that list."""

import json
import os
import re
import sys
from datetime import timedelta
from importlib import import_module
from pathlib import Path

import pytest

from histories import START, night, noisy, store_night
from nightbench.harness.processor import processor
from nightbench.records import SETUP, Case, Note, Result
from nightbench.runner.closing import close_run
from nightbench.runner.troubles import recent_troubles
from nightbench.store.shared import SharedStore
from pitfalls import GUARDS
from slack_server import SlackServer
from support import ROOT, nightbench, sql, write


def measure(body, settings="samples = 1"):
    write("suite.py", "from nightbench import *\n" + write("suite.py", body).read_text())
    write("nightbench.toml", f'[suites.suite]\nsource = "suite.py"\nbudget = 0.01\n{settings}')
    nightbench("run", "--python", sys.executable)
    return {row["metric"]: row for row in sql("FROM results")}


def test_each_pitfall_has_tests_that_exist_and_its_row_in_the_manual():
    rows = re.findall(r"^\|.*`test_.*", (ROOT / "docs/pitfalls.md").read_text(), re.M)
    for row, tests in zip(rows, GUARDS.values(), strict=True):
        names = [test.split("::") for test in tests]
        assert set(re.findall(r"`(test_\w+)\.py`", row)) == {module for module, _ in names}
        assert [name for module, name in names if not hasattr(import_module(module), name)] == []


def test_a_speedup_of_zero_is_a_failure():
    for label, speedup in (("old", 1.5), ("new", 0)):
        metric = {"name": "speedup", "benchmark_values": [speedup]}
        record = {"benchmark": {"name": "inductor"}, "model": {"name": "bert"}, "metric": metric}
        nightbench("import", write(f"{label}.json", json.dumps(record)), "--label", label)
    assert sql("SELECT status, value FROM results WHERE label = 'new'") == [{"status": "failed", "value": None}]
    assert "broken: inductor/bert" in nightbench("gate", "new", "--baseline", "old", code=1).stdout


def test_nights_without_data_reach_slack(store, monkeypatch):
    store_night(store, night(0), {"a": 1})
    with SlackServer() as slack:
        monkeypatch.setenv("SLACK_WEBHOOK_URL", slack.webhook("perf"))
        nightbench("watchdog", code=3)
        [message] = slack.messages
    assert "No night has begun" in message.text


def test_a_suite_that_starts_to_skip_as_a_whole_is_trouble_once(store):
    shared = SharedStore(store.location, 0)
    store_night(store, night(0), {"a": 1})
    for run in (night(1), night(2)):
        jobs = [{"suite": "suite", "worker": ""}]
        skipped = Result(case=Case("suite", SETUP), hardware="local", status="skipped", reason="no kernels")
        store.add(run, Note("run", "", {"jobs": jobs}), skipped)
        close_run(shared, run.id)
    told = [trouble.message for trouble in recent_troubles(store, START) if trouble.job]
    assert told == ["suite ran last time, and is now skipped: no kernels"]


def test_wild_series_raise_nothing_and_do_not_hide_a_small_step_in_a_steady_one():
    """No one threshold could do both: most of the wild series' nights move by more than the step."""
    series = {f"wild{seed}": noisy(40, noise=0.15, seed=seed) for seed in range(5)}
    series["steady"] = noisy(40, noise=0.004, seed=5) * ([1] * 30 + [1.04] * 10)
    rows = [
        f"{START + timedelta(day)},{name},{value},s"
        for name, values in series.items()
        for day, value in enumerate(values)
    ]
    history = write("history.csv", "\n".join(["timestamp,benchmark,value,unit", *rows]))
    alerts = json.loads(nightbench("backtest", history, "--format", "json").stdout)
    assert [(alert["benchmark"], alert["direction"]) for alert in alerts] == [("steady", "regression")]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc/cpuinfo")
def test_a_reboot_does_not_rename_the_processor(monkeypatch):
    names = set()
    for boot, model in enumerate(["EPYC 9654", "EPYC 9654", "EPYC 7763"]):
        info = (
            f"processor : 0\nmodel name : {model}\nmicrocode : 0x{boot}\ncpu MHz : 240{boot}.1\nbogomips : 48{boot}\n"
        )
        monkeypatch.setattr(Path, "read_text", lambda _, info=info: info)
        for function in ("socket.gethostname", "platform.node", "platform.release"):
            monkeypatch.setattr(function, lambda boot=boot: f"boot-{boot}")
        names.add(processor())
    assert sorted(name.partition(" (")[0] for name in names) == ["EPYC 7763", "EPYC 9654"]


def test_a_series_goes_on_with_another_driver_and_another_gpu_of_the_same_model(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    write("results.csv", "benchmark,value,unit\na,1,s")
    write("nightbench.toml", 'suites.s.command = "cp results.csv {output}"')
    for boot in range(2):
        write("bin/nvidia-smi", f"#!/bin/sh\necho '{boot}, GPU-{boot}, Test GPU, 58{boot}.0'").chmod(0o755)
        [row] = json.loads(nightbench("run", "--python", sys.executable, "--format", "json").stdout)
    assert (row["hardware"], row["previous"]) == ("Test GPU", 1)


def test_used_memory_is_neither_what_is_reserved_nor_a_neighbours():
    found = measure("""
        import subprocess, sys

        @benchmark
        def fragments():
            blocks = [b"x" * 50_000 for _ in range(1200)]
            del blocks[:-1]  # the last block keeps malloc from giving the others back
            return lambda: blocks and subprocess.run([sys.executable, "-Sc", "b'x' * (60 << 20)"], check=True)
    """)
    assert found["peak_memory"]["value"] < 10e6 < 50e6 < found["peak_reserved_memory"]["value"] < 100e6


def test_imported_values_share_one_unit_and_none_is_guessed():
    rows = "timestamp,benchmark,value,unit\n2024-01-01,a,1.5,s\n2024-01-02,a,1500,ms\n"
    nightbench("import", write("history.csv", rows))
    assert "a has no unit" in nightbench("import", write("more.csv", rows + "2024-01-03,a,1500,"), code=2).stderr
    assert sql("SELECT value, unit FROM results") == [{"value": 1.5, "unit": "s"}] * 2


def test_a_benchmarks_own_metrics_are_stored_in_base_units():
    found = measure("""
        @benchmark
        def serve():
            return Step(lambda: 1, metrics=lambda _: [Metric("wait", 250, "ms"), Metric("rate", 9, "tokens/sec")])
    """)
    assert [(found[name]["value"], found[name]["unit"], found[name]["better"]) for name in ("wait", "rate")] == [
        (0.25, "s", "lower"),
        (9, "tokens/s", "higher"),
    ]
