import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import NIGHTBENCH, built_in_python, nightbench, wait_until, write

HEADER = "benchmark,value,unit"


def configure(command, settings=""):
    write("nightbench.toml", f"[suites.mine]\ncommand = {json.dumps(command)}\n{settings}")


def run(store, command, settings="", code=0, python=sys.executable):
    configure(command, settings)
    nightbench("run", "mine", "--python", python, code=code)
    cursor = store.connect().execute("FROM results ORDER BY benchmark, params")
    return [dict(zip([column[0] for column in cursor.description], row, strict=True)) for row in cursor.fetchall()]


def test_a_real_pytest_benchmark_suite(store):
    pytest.importorskip("pytest_benchmark")
    suite = """
        import pytest

        @pytest.mark.parametrize("n", [10, 100_000])
        def test_sum(benchmark, n):
            benchmark.pedantic(sum, [range(n)], rounds=7)
    """
    write("test_speed.py", suite)
    large, small = run(store, "python -m pytest -q --benchmark-json {output}")
    assert (large["suite"], large["benchmark"], large["params"]) == ("mine", "test_speed.py::test_sum", '{"n":100000}')
    assert 0 < small["value"] < large["value"]
    assert [len(result.metrics[0].samples) for result in store.read_run(small["run_id"]).results] == [7, 7]


def test_a_two_process_torchrun_script(store):
    script = """
        import os, pathlib, time, torch, torch.distributed as dist

        dist.init_process_group("gloo")
        total, started = torch.ones(1), time.perf_counter()
        dist.all_reduce(total)
        rows = f"all_reduce,{time.perf_counter() - started},s\\nranks,{total.item()},count"
        path = pathlib.Path(os.environ["NIGHTBENCH_OUTPUT_DIR"], f"rank{dist.get_rank()}.csv")
        path.write_text("benchmark,value,unit\\n" + rows)
        dist.destroy_process_group()
    """
    write("collective.py", script)
    command = "torchrun --nproc-per-node {devices} --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    command += " --local-addr 127.0.0.1 collective.py"
    timed, ranks = run(store, command, 'devices = 2\ndevice = "cpu"', python=built_in_python())
    assert (timed["status"], timed["params"], ranks["value"]) == ("ok", '{"devices":2}', 2)
    assert len(store.read_run(timed["run_id"]).results[0].metrics[0].samples) == 2


@pytest.mark.parametrize(
    ("command", "status", "reason"),
    [
        ("true", "failed", "wrote no results"),
        (f"printf '{HEADER}\\na,fast,s' > {{output}}", "failed", "line 2: 'fast' is not a number"),
        (f"printf 'timestamp,{HEADER}\\n2020-01-01,a,1,s\\n2020-01-02,a,1,s' > {{output}}", "failed", "gained no rows"),
        (["no-such-program"], "crashed", "no-such-program"),
    ],
)
def test_a_command_without_usable_results_is_a_failed_suite(store, command, status, reason):
    (row,) = run(store, command, code=3)
    assert (row["benchmark"], row["status"]) == ("(setup)", status)
    assert reason in row["reason"]


def test_a_timeout_keeps_what_was_written_and_leaves_the_run_incomplete(store):
    rows = run(store, f"printf '{HEADER}\\na,1,s' > {{output}}; sleep 600", "timeout = 3", code=3)
    assert [(row["benchmark"], row["status"]) for row in rows] == [("(setup)", "timeout"), ("a", "ok")]


def test_old_rows_of_a_growing_file_and_secrets_stay_out(store, monkeypatch):
    monkeypatch.setenv("SLACK_BOT_TOKEN", "xoxb-not-for-benchmarks")
    write("history.csv", "timestamp,benchmark,value\n2020-01-01,a,9\n2020-01-01,gone,9\n")
    command = 'echo "$(date +%s),a${SLACK_BOT_TOKEN},2" >> history.csv && cp history.csv {output_dir}'
    assert [(row["benchmark"], row["value"]) for row in run(store, command, 'options.unit = "ms"')] == [("a", 0.002)]


@pytest.fixture
def three_gpus(tmp_path, monkeypatch):
    lines = "".join(f"{index}, GPU-{index}, Test GPU, 1.0\\n" for index in range(3))
    write("bin/nvidia-smi", f"#!/bin/sh\nprintf '{lines}'").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_it_holds_and_sees_as_many_gpus_as_it_asks_for(store, three_gpus):
    def is_held(name):
        with Path(os.environ["NIGHTBENCH_LOCKS"], name).open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    waits = "touch started; until [ -e go ]; do sleep 0.05; done"
    configure(f"""{waits}; printf '{HEADER}\\n"%s",1,s' $CUDA_VISIBLE_DEVICES > {{output}}""", "devices = 2")
    with subprocess.Popen([*NIGHTBENCH, "run", "mine", "--python", sys.executable]) as process:
        try:
            wait_until(Path("started").exists)
            assert [is_held(f"GPU-{index}") for index in range(3)] == [True, True, False]
        finally:
            Path("go").touch()
    assert process.returncode == 0
    assert store.connect().execute("SELECT benchmark, hardware FROM results").fetchall() == [
        ("GPU-0,GPU-1", "Test GPU")
    ]


def test_too_few_gpus_is_a_failure(store, three_gpus):
    assert run(store, "true", "devices = 4", code=3)[0]["reason"] == "The suite needs 4 GPUs, and this machine has 3."
