"""`nightbench selftest` passes where the harness is right, and fails where a copy of it has been broken on purpose."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from nightbench.config.loading import load_config
from nightbench.errors import InputError
from nightbench.runner import host, machine, selftest
from nightbench.runner.progress import Progress
from nightbench.runner.proofs import PROOFS
from support import ROOT, built_in_python, nightbench, write


def install_nvidia_smi(monkeypatch, script):
    write("bin/nvidia-smi", f"#!/bin/sh\n{script}").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.fixture(autouse=True)
def no_real_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def simulated_gpu(no_real_gpu, monkeypatch):
    """An interpreter with the simulated torch, on a machine that lists one GPU."""
    install_nvidia_smi(monkeypatch, "echo 0, GPU-1, Simulated GPU, 600.1")
    variables = f"PYTHONDONTWRITEBYTECODE=1 PYTHONPATH='{ROOT}/tests/simulated_gpu'"
    python = write("bin/python", f"#!/bin/sh\n{variables} exec '{sys.executable}' \"$@\"")
    python.chmod(0o755)
    return str(python.absolute())


@pytest.fixture
def sabotage(monkeypatch):
    """Cases run in a copy of the harness, in which each call of this replaces some text."""
    source, copy = ROOT / "src" / "nightbench", Path("broken").absolute()
    for folder in ("harness", "suites"):
        shutil.copytree(source / folder, copy / folder)
    for file in ("__init__.py", "records.py"):
        shutil.copy(source / file, copy)
    monkeypatch.setattr(host, "_BOOT", copy / "harness" / "boot.py")
    monkeypatch.setattr(selftest, "_SAMPLES", (3,))

    def replace(file, right, wrong):
        path = copy / "harness" / file
        assert right in path.read_text()
        path.write_text(path.read_text().replace(right, wrong))

    return replace


def prove(monkeypatch, python, target, *checks):
    """The rows of one device, for the named checks or all."""
    device = next(device for device in selftest._devices() if device.target == target)
    monkeypatch.setattr(selftest, "_devices", lambda: [device])
    monkeypatch.setattr(selftest, "PROOFS", [proof for proof in PROOFS if proof.name in checks or not checks])
    return {row.check: row for row in selftest.prove(load_config(), [], python, "", Progress())}


def assert_all_caught(rows, expected):
    """Each failed for what it measured, and not because the broken harness crashed."""
    assert {name: row.verdict for name, row in rows.items()} == dict.fromkeys(expected, "fail")
    for name, words in expected.items():
        assert words in rows[name].found
        assert rows[name].advice


def test_the_cpu_and_xla_s_cpu_device_pass_and_nothing_is_stored():
    rows = json.loads(nightbench("selftest", "--python", built_in_python("torch29"), "--format", "json").stdout)
    expected = [
        (target, proof.name, "pass") for target in ("cpu", "xla on cpu") for proof in PROOFS if target in proof.targets
    ]
    assert [(row["device"], row["check"], row["verdict"]) for row in rows] == expected
    assert not Path(".nightbench").exists()


def test_a_simulated_gpu_passes(simulated_gpu, sabotage, monkeypatch):
    sabotage("nvml.py", "_SETTLE_SECONDS = 2.5", "_SETTLE_SECONDS = 0.6")  # its counters have no lag to wait out
    sabotage("nvml.py", "_ENERGY_SECONDS = 2", "_ENERGY_SECONDS = 0.2")
    monkeypatch.setattr(selftest, "_SAMPLES", (3, 11, 21, 41))
    rows = prove(monkeypatch, simulated_gpu, "cuda")
    assert [row for row in rows.values() if row.verdict != "pass"] == []
    assert list(rows) == [proof.name for proof in PROOFS if "cuda" in proof.targets]


def test_wrong_times_and_memory_on_the_cpu_are_caught(sabotage, monkeypatch):
    sabotage("devices.py", "(perf_counter() - start) / calls", "min((perf_counter() - start) * 3, 0.03)")
    sabotage("resident.py", 'status["VmHWM"] - status["RssFile"]', 'status["RssAnon"]')
    expected = {
        "time: known duration": "30 ms for 20 ms",
        "memory: known allocation": "raise the peak by 0 MiB",
    }
    assert_all_caught(prove(monkeypatch, sys.executable, "cpu", *expected), expected)

    sabotage("devices.py", "* 3, 0.03)", "* 3, 0.003)")  # a busy machine's ten units can really take 30 ms
    expected = {"time: ten times the work": "× the wall clock"}
    assert_all_caught(prove(monkeypatch, sys.executable, "cpu", *expected), expected)


def test_counting_another_process_s_memory_is_caught(sabotage, monkeypatch):
    sign_in = "; Path(f'{os.getpid()}.case').symlink_to(f'/proc/{os.getpid()}/statm')"
    total = "sum(int(case.read_text().split()[1]) << 12 for case in Path().glob('*.case') if case.exists())"
    sabotage("resident.py", "import gc\n", "import gc, os\n")
    sabotage("resident.py", "ctypes.CDLL(None)", f"ctypes.CDLL(None){sign_in}")
    sabotage("resident.py", 'status["VmHWM"]', total)
    expected = {"memory: another process": "a neighbour's 129 MiB raise the peak by"}
    assert_all_caught(prove(monkeypatch, sys.executable, "cpu", *expected), expected)


def test_not_waiting_for_xla_is_caught(sabotage, monkeypatch):
    sabotage("devices.py", "self._xla.core.xla_model.wait_device_ops()", "pass")
    sabotage("devices.py", "if now_traced > traced", "if False")
    expected = {"time: wall clock": "× the wall clock", "wait: output dropped": "though XLA ran nothing"}
    assert_all_caught(prove(monkeypatch, built_in_python("torch29"), "xla on cpu", *expected), expected)


def test_missing_a_gpu_s_side_streams_and_graph_pools_is_caught(simulated_gpu, sabotage, monkeypatch):
    sabotage("devices.py", "self._torch.cuda.synchronize()", "self._torch.cuda.current_stream().synchronize()")
    sabotage("devices.py", "() + in_graphs", "()")
    sabotage("devices.py", "(end)) / 1000", "(end))")
    sabotage("nvml.py", "rates.gpu <= _IDLE_PERCENT", "(rates := type(rates)(gpu=0))")
    expected = {
        "time: events": "× the wall clock",
        "wait: side stream": "× the wall clock",
        "wait: side stream, micro": "timed by events",
        "memory: CUDA graph": "raise the peak by 0 MiB",
        "NVML: clock rate": "imply 2 MHz",
        "NVML: busy neighbour": "0% busy",
    }
    assert_all_caught(prove(monkeypatch, simulated_gpu, "cuda", *expected), expected)


def test_a_gpu_that_nothing_checked_is_a_failure(simulated_gpu):
    done = nightbench("selftest", "--python", sys.executable, "-k", "NVML", "--format", "json", code=3)
    assert [(row["verdict"], row["found"]) for row in json.loads(done.stdout)] == [
        ("skipped", "the environment lacks torch for CUDA"),
        ("fail", "nothing was checked on this device"),
    ]
    assert "1 of 1 checks failed" in done.stderr


def test_a_gpu_that_torch_cannot_start_is_not_replaced_by_the_cpu(simulated_gpu, monkeypatch):
    write("old driver", "")
    expected = {"set-up": "driver on your system is too old"}
    assert_all_caught(prove(monkeypatch, simulated_gpu, "cuda"), expected)


@pytest.mark.parametrize(
    ("environments", "pattern", "message"), [([], "nonsense", "No check"), (["torc"], "", "Did you mean 'torch'")]
)
def test_bad_usage_is_explained(environments, pattern, message):
    with pytest.raises(InputError, match=message):
        selftest.prove(load_config(), environments, None, pattern, Progress())


PARTITIONED = """
case $1 in -L) cat <<END
GPU 0: NVIDIA A100 (UUID: GPU-aa)
  MIG 3g.20gb     Device  0: (UUID: MIG-a0)
  MIG 1g.5gb      Device  1: (UUID: MIG-a1)
  MIG 3g.20gb     Device  2: (UUID: MIG-a2)
GPU 1: NVIDIA A100 (UUID: GPU-bb)
GPU 2: NVIDIA A100 (UUID: GPU-cc)
END
;; *) printf '0, GPU-aa, NVIDIA A100, 600.1\\n1, GPU-bb, NVIDIA A100, 600.1\\n2, GPU-cc, NVIDIA A100, 600.1\\n';; esac
"""


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        (None, ["MIG-a0", "MIG-a2"]),
        ("MIG-a1,MIG-a0", ["MIG-a1"]),
        ("2, GPU-b,2", ["GPU-cc", "GPU-bb"]),
        ("1,-1,2", ["GPU-bb"]),
        ("", []),
    ],
)
def test_gpus_and_their_partitions_are_found_as_cuda_names_them(visible, expected, monkeypatch):
    install_nvidia_smi(monkeypatch, PARTITIONED)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [slot.id for slot in machine.slots("cuda")] == expected
