"""What the harness and the experiments know about torch."""

import json
import subprocess
from pathlib import Path

from support import ROOT, built_in_python, commit, nightbench, sql, write


def test_a_suite_that_computes_while_it_is_imported_does_not_hang():
    write(
        "suite.py",
        """
        import torch
        from nightbench import benchmark
        a = torch.randn(500, 500).relu()

        @benchmark
        def multiply():
            return lambda: (a @ a).relu()
        """,
    )
    write("nightbench.toml", 'suites.s = {source = "suite.py", threads = 2, samples = 1, timeout = 60}')
    nightbench("run", "--python", built_in_python())
    context = json.loads(sql("FROM results")[0]["context"])
    assert context["threads"] == 2
    assert context["versions"]["torch"]


def test_recompiles_during_timing_are_noticed_and_each_case_has_an_empty_cache():
    write(
        "suite.py",
        """
        import itertools, os, time, torch, torch._dynamo
        from nightbench import benchmark

        @benchmark(params={"recompiles": [False, True]})
        def double(recompiles):
            cache = os.environ["TORCHINDUCTOR_CACHE_DIR"]
            assert not os.path.exists(f"{cache}/used")
            os.makedirs(f"{cache}/used")
            torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10_000
            compiled = torch.compile(lambda x: x * 2, backend="eager", dynamic=False)
            sizes = itertools.count(2, recompiles)
            return lambda: compiled(torch.ones(next(sizes)))
        """,
    )
    write("nightbench.toml", 'suites.s = {source = "suite.py", budget = 0.3}')
    nightbench("run", "--python", built_in_python())
    steady, restless = sql("FROM results WHERE metric = 'latency' ORDER BY params")
    assert (json.loads(steady["context"])["recompiles"], steady["reason"]) == (0, None)
    assert json.loads(restless["context"])["recompiles"] > 0
    assert restless["reason"] == "it kept compiling while it was timed"


def test_a_bisection_lists_the_operator_that_grew(monkeypatch, tmp_path_factory):
    packages = next(Path(built_in_python()).parents[1].glob("lib/*/site-packages"))  # while there is still an index
    monkeypatch.setenv("UV_DEFAULT_INDEX", tmp_path_factory.mktemp("index").as_uri())
    library = "import torch\nx = torch.randn(200_000)\ndef step(): return x{}.sum()"
    good, bad = (commit("repo", {"lib.py": library.format(extra)}) for extra in ("", ".sort().values"))
    write("suite.py", "import lib\nfrom nightbench import benchmark\n@benchmark\ndef work(): return lib.step")
    write(
        "nightbench.toml",
        f"""
        project.repo = "repo"
        environments.main = {{}}
        suites.s = {{source = "suite.py", threads = 1, budget = 0.1, env.PYTHONPATH = "{packages}"}}
        compare.metrics = "latency"
        """,
    )
    found = json.loads(nightbench("bisect", good, bad, "--format", "json").stdout)
    assert (found["culprits"][0]["commit"], found["operators"][0]["operator"]) == (bad, "aten::sort")


def test_time_on_a_gpu_counts_once_and_for_the_operator_that_launched_it():
    script = write(
        "events.py",
        """
        import json, runpy, sys
        from torch.autograd import DeviceType
        from torch.autograd.profiler_util import FunctionEvent

        def event(name, start, end, where=DeviceType.CPU, **more):
            return FunctionEvent(0, name, 0, start, end, use_device="cuda", device_type=where, **more)

        operator, launch = event("aten::mm", 0, 10), event("cudaLaunchKernel", 4, 7)
        operator.append_cpu_child(launch)
        request = event("Activity Buffer Request", 0, 50)
        for claimant in (operator, request):
            claimant.append_kernel("gemm", 0, 100)
        events = [operator, launch, request, event("cudaDeviceSynchronize", 10, 150)]
        events += [event("gemm", 10, 110, DeviceType.CUDA), event("replayed", 110, 150, DeviceType.CUDA)]
        events += [event("Optimizer.step", 10, 150, DeviceType.CUDA, is_user_annotation=True)]
        print(json.dumps(runpy.run_path(sys.argv[1])["own_times"](events)))
        """,
    )
    printed = subprocess.check_output([built_in_python(), script, ROOT / "src/nightbench/harness/profiling.py"])
    assert json.loads(printed) == {"aten::mm": 107, "gemm": 0, "replayed": 40}
