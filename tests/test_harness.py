"""Measuring, and every way in which a case can go wrong. These suites need no torch."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from nightbench.runner import machine
from support import NIGHTBENCH, nightbench, sql, wait_until, write

HEADER = "import ctypes, os, subprocess, sys, time\nfrom nightbench import *\n"
RUN = ["run", "suite.py", "--python", sys.executable]


def suite(body, settings="budget = 0.2"):
    write("nightbench.toml", f'[suites.suite]\nsource = "suite.py"\n{settings}')
    write("suite.py", HEADER + write("suite.py", body).read_text())


def outcomes():
    return {row["benchmark"]: row for row in sql("FROM results WHERE metric = 'latency'")}


def values(name):
    return {row["metric"]: row["value"] for row in sql(f"FROM results WHERE benchmark = '{name}'")}


def is_alive(pid):
    return Path(f"/proc/{pid}").exists()


def number_in(name):
    return int(wait_until(lambda: Path(name).exists() and Path(name).read_text()))


def test_each_way_to_break_is_a_status_and_the_sweep_goes_on():
    suite(
        """
        @benchmark
        def raises():
            print("last words")
            return lambda: 1 / 0
        @benchmark
        def segfaults(): return lambda: ctypes.string_at(0)
        @benchmark
        def exits(): return lambda: os._exit(7)
        @benchmark
        def quits(): return lambda: sys.exit(0)
        @benchmark
        def exhausts(): return lambda: bytearray(1 << 60)
        @benchmark
        def hangs(): return lambda: time.sleep(1000)
        @benchmark
        def floods():
            while True: os.write(1, b"x" * 1000000)
        @benchmark
        def wrong(): return Step(lambda: [1.0, 2.0], reference=lambda: [1.0, 2.1])
        @benchmark
        def skips(): raise Skip("needs a quantum computer")
        @benchmark
        def returns_no_step(): return 3
        @benchmark
        def only_starts(): return lambda: (time.sleep(1) for _ in "x")
        @benchmark
        def works(): return Step(lambda: 3, reference=lambda: 3)
        """,
        "budget = 0.2\ntimeout = 6",
    )
    assert "10 of 11 cases broke" in nightbench(*RUN, code=3).stderr
    found = outcomes()
    expected = {
        "raises": ("failed", "ZeroDivisionError"),
        "segfaults": ("crashed", "Segmentation fault"),
        "exits": ("crashed", "code 7"),
        "quits": ("failed", "SystemExit"),
        "exhausts": ("oom", "MemoryError"),
        "hangs": ("timeout", "6 s"),
        "floods": ("failed", "printed over 64 MiB"),
        "wrong": ("incorrect", "output[1]"),
        "skips": ("skipped", "quantum"),
        "only_starts": ("failed", "would never run"),
        "returns_no_step": ("failed", "Return the work to time"),
    }
    for name, (status, reason) in expected.items():
        assert (found[name]["status"], found[name]["value"]) == (status, None)
        assert reason in found[name]["reason"]
    assert "suite.py, line 6" in found["raises"]["reason"]
    assert "last words" in found["raises"]["log"]
    assert "suite.py" in found["segfaults"]["log"]
    assert len(found["floods"]["log"]) <= 8192
    assert found["works"]["value"] > 0


def test_a_few_broken_cases_do_not_fail_the_run():
    suite("@benchmark(params={'n': range(10)})\ndef f(n): return lambda: 1 / n", "samples = 1")
    assert "9 cases measured, 1 failed" in nightbench(*RUN).stdout


def test_first_call_and_warm_up_stay_out_of_the_latency():
    suite(
        """
        @benchmark
        def slow_start():
            delays = iter([0.5, 0.2, 0.1, 0.05])
            return Step(lambda: time.sleep(next(delays, 0.002)), work={"tokens": 100})
        """,
        "budget = 1",
    )
    nightbench(*RUN)
    found = values("slow_start")
    (raw,) = sql("FROM samples")
    assert found["compile_time"] >= 0.5
    assert raw["warmup"][0] >= 0.2
    assert 0.002 <= found["latency"] < 0.05
    assert len(raw["samples"]) >= 10
    assert found["tokens_per_second"] == pytest.approx(100 / found["latency"])


def test_short_steps_are_batched_unless_they_need_a_reset():
    suite("""
        @benchmark
        def short(): return lambda: None
        @benchmark
        def stateful():
            cache = []
            def step():
                assert not cache
                cache.append(1)
            return Step(step, reset=cache.clear)
    """)
    nightbench(*RUN)
    calls = {name: json.loads(row["context"])["calls_per_sample"] for name, row in outcomes().items()}
    assert calls["short"] > 100
    assert calls["stateful"] == 1


@pytest.mark.parametrize(("settings", "kept"), [("", True), ('env.MALLOC_PERTURB_ = "0"', False)])
def test_temporaries_are_not_faulted_in_at_every_call(settings, kept):
    suite(
        """
        import resource
        @benchmark
        def temporaries():
            def step(): return len([bytearray(1 << 20) for _ in range(16)])
            def faults(): return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            step(), step()
            before = faults()
            step()
            return Step(step, metrics=lambda _, count=faults() - before: [Metric("faults", count, "")])
        """,
        f"budget = 0.01\n{settings}",
    )
    nightbench(*RUN)
    assert (values("temporaries")["faults"] < 1000) == kept


def test_memory_is_the_case_s_own():
    suite("""
        INHERITED = b"x" * (200 << 20)
        @benchmark
        def temporary(): return lambda: b"x" * (50 << 20)
        @benchmark
        def only_in_set_up():
            b"x" * (300 << 20)
            return Step(lambda: 1, reference=lambda: len(b"x" * (300 << 20)) and 1)
    """)
    nightbench(*RUN)
    temporary = values("temporary")
    assert temporary["peak_memory"] == pytest.approx(50 << 20, abs=4 << 20)
    assert temporary["peak_reserved_memory"] >= temporary["peak_memory"]
    assert values("only_in_set_up")["peak_memory"] < 4 << 20


@pytest.mark.parametrize(
    ("prelude", "option", "imports"),
    [("", "", 1), ("", ", fork=False", 3), ("threading.Thread(target=time.sleep, args=[999]).start()", "", 4)],
)
def test_cases_share_one_import_where_forking_is_safe_and_no_state(prelude, option, imports):
    suite(f"""
        import threading
        {prelude}
        print("x", end="", file=open("imports", "a"), flush=True)
        seen = []
        @benchmark(params={{"n": [1, 2]}}{option})
        def f(n):
            assert not seen
            seen.append(n)
            return lambda: None
    """)
    nightbench(*RUN)
    assert len(Path("imports").read_text()) == imports


@pytest.mark.parametrize(
    "start", ["threading.Thread(target=time.sleep, args=[999]).start()", "driver = open('nvidia-uvm', 'w')"]
)
def test_an_import_that_claims_the_device_does_not_keep_it_from_the_cases(start):
    """As a TPU does, the lock admits one process."""
    suite(
        f"""
        import fcntl, threading
        device = open("device", "w")
        fcntl.flock(device, fcntl.LOCK_EX | fcntl.LOCK_NB)
        IMPORTER = os.getpid()
        {start}
        @benchmark
        def f(): return Step(os.getpid, reference=lambda: IMPORTER)
        """,
        "samples = 1",
    )
    nightbench(*RUN)


def test_a_suite_cannot_choose_a_gpu_that_it_does_not_hold():
    suite("@benchmark\ndef f(): return int", 'env.CUDA_VISIBLE_DEVICES = "3"')
    assert "a GPU that they do not hold" in nightbench("list", "--python", sys.executable, code=2).stderr


DAEMON = """
@benchmark(params={"n": [1, 2, 3]})
def f(n):
    print(n, end="", file=open("started", "a"), flush=True)
    if n == 2 and not os.path.exists("daemon"):
        command = ["sh", "-c", "sleep 1000 & echo $! > daemon"]
        subprocess.run(command, start_new_session=True)
        print(os.getpid(), file=open("case", "w"), flush=True)
        time.sleep(float(os.environ["WAIT"]))
    return lambda: None
"""


def test_a_case_leaves_no_daemon_behind():
    suite(DAEMON, "samples = 1\nenv.WAIT = '0'")
    nightbench(*RUN)
    assert not is_alive(number_in("daemon"))


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_killed_run_leaves_nothing_behind_and_resumes(stop):
    suite(DAEMON, "samples = 1\nenv.WAIT = '1000'")
    interruptible = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen([*NIGHTBENCH, *RUN], preexec_fn=interruptible) as run:
        processes = [number_in("case"), number_in("daemon")]
        run.send_signal(stop)
    wait_until(lambda: not any(map(is_alive, processes)))
    with machine.hold(machine.CPU):
        assert [row["params"] for row in sql("FROM missing ORDER BY params")] == ['{"n":2}', '{"n":3}']
    nightbench("run", "--resume", "last")
    assert Path("started").read_text() == "1223"
    assert sql("SELECT count(DISTINCT run_id) runs, count(*) n FROM results WHERE metric = 'latency'") == [
        {"runs": 1, "n": 3}
    ]


def test_a_suite_that_hangs_in_its_import_dies_with_the_run():
    suite('print(os.getpid(), file=open("parent", "w"), flush=True)\ntime.sleep(1000)')
    with subprocess.Popen([*NIGHTBENCH, *RUN]) as run:
        parent = number_in("parent")
        run.kill()
    wait_until(lambda: not is_alive(parent))
    assert sql("SELECT benchmark FROM missing") == [{"benchmark": "(setup)"}]


def test_two_runs_at_once_take_turns_on_the_device_and_lose_nothing():
    suite(
        """
        @benchmark(params={"n": range(6)})
        def exclusive(n):
            os.mkdir("device")
            yield lambda: time.sleep(0.05)
            os.rmdir("device")
        """,
        "samples = 2",
    )
    runs = [subprocess.Popen([*NIGHTBENCH, *RUN]) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert sql("SELECT status, count(*) n FROM results WHERE metric = 'latency' GROUP BY 1") == [
        {"status": "ok", "n": 12}
    ]


def test_a_case_that_kills_its_parent_costs_only_itself():
    suite("""
        PARENT = os.getpid()
        @benchmark
        def rogue():
            os.kill(PARENT, 9)
            time.sleep(100)
        @benchmark
        def next_one(): return lambda: None
    """)
    nightbench(*RUN, code=3)
    assert {name: row["status"] for name, row in outcomes().items()} == {"rogue": "crashed", "next_one": "ok"}


def test_secrets_reach_neither_the_case_nor_the_store(monkeypatch):
    secrets = {
        "SLACK_BOT_TOKEN": "xoxb-12345678",
        "AWS_SECRET_ACCESS_KEY": "aws-12345678",
        "MY_LICENCE": "mine-12345678",
    }
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    suite(
        """
        @benchmark
        def tells():
            print(dict(os.environ), "https://me:hunter2@example.com/x")
            print(dict(os.environ), file=open("seen", "w"), flush=True)
            raise ValueError(os.environ["MY_LICENCE"])
        """,
        'pass_env = ["MY_*"]',
    )
    printed = nightbench(*RUN, code=3)
    assert [value for value in secrets.values() if value in Path("seen").read_text()] == ["mine-12345678"]
    everything = json.dumps([sql("FROM measurements"), sql("FROM notes"), printed.stdout, printed.stderr])
    assert "12345678" not in everything
    assert "hunter2" not in everything


def test_a_required_device_is_never_replaced_by_the_cpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    suite("@benchmark\ndef f(): return lambda: None", 'device = "cuda"')
    assert "needs the device 'cuda'" in nightbench(*RUN, code=3).stderr
    assert list(outcomes()) == ["(setup)"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def f(:", "suite.py, line 3: SyntaxError"),
        ("import no_such_module", "suite.py, line 3). Add its package"),
        ("x = 1", "has no benchmark"),
        ("@benchmark(params={'size': [1]})\ndef f(n): ...", "suite.py, line 3: f: missing a required argument: 'n'"),
        ("@benchmark(params={'n': [int]})\ndef f(n): ...", "use a string, number"),
        ("@benchmark(params={'n': [1]}, nightly={'n': 2})\ndef f(n): ...", "`nightly` matches no case"),
        ("@benchmark(params=dict.fromkeys('abc', range(999)))\ndef f(a, b, c): ...", "over 100,000 cases"),
        ("@benchmark\ndef f(): ...\n@benchmark\ndef f(): ...", "two benchmarks are named 'f'"),
    ],
)
def test_a_mistake_in_a_suite_is_explained(body, message):
    suite(body)
    assert message in nightbench("list", "--python", sys.executable, code=2).stderr


def test_profiles_patterns_and_settings_choose_the_cases():
    suite(
        "@benchmark(params={'n': [1, 10], 'kind': ['a', 'b']}, nightly={'n': 1})\ndef f(n, kind): ...",
        "threads = 1\nparams.kind = ['a', 'c']",
    )

    def listed(*options):
        rows = json.loads(nightbench("list", "--python", sys.executable, "--format", "json", *options).stdout)
        assert all(row["params"]["threads"] == 1 for row in rows)
        return [(row["params"]["n"], row["params"]["kind"]) for row in rows]

    assert listed() == [(1, "a"), (1, "c")]
    assert listed("--profile", "full", "-k", "n=1 KIND=c") == [(1, "c")]
    assert listed("-k", "f[kind=a,n=10,threads=1]") == [(10, "a")]
    assert "No case of the nightly profile matches 'zzz'" in nightbench(*RUN, "-k", "zzz", code=3).stderr


def test_an_edit_changes_the_hash_of_that_benchmark_alone():
    template = (
        "@benchmark(params={{'n': {0}}})\ndef f(n): return lambda: 1 {1}\n@benchmark\ndef g(): return lambda: {2}"
    )
    for fields in [("[1]", "", "1"), ("[1, 2]", "# a comment", "2")]:
        suite(template.format(*fields), "samples = 1")
        nightbench(*RUN)
    hashes = sql("SELECT benchmark, count(DISTINCT code_hash) n FROM results GROUP BY 1 ORDER BY 1")
    assert hashes == [{"benchmark": "f", "n": 1}, {"benchmark": "g", "n": 2}]
    assert sorted(os.listdir()) == [".nightbench", "nightbench.toml", "suite.py"]  # noqa: PTH208


def test_a_benchmark_can_spawn_processes_that_run_its_functions():
    suite("""
        import multiprocessing
        def double(n): return 2 * n
        @benchmark
        def pooled():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                yield Step(lambda: pool.apply(double, [2]), reference=lambda: 4)
    """)
    nightbench(*RUN, "--timeout", "60")


def test_two_files_cannot_share_a_suite_s_name():
    files = [write(f"{folder}/bench.py", "") for folder in "xy"]
    assert "would share the name 'bench'" in nightbench("run", *files, code=2).stderr
