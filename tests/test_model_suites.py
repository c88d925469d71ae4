"""The suites models, xla and thunder, and the backends under them."""

import os
import subprocess
from pathlib import Path

import pytest

from nightbench.harness import xla
from nightbench.harness.processor import has_tpu
from support import ROOT, write
from torch_support import all_ok, by, configure, contexts, python, run


def test_every_model_runs_in_eval_and_train():
    configure(models={"params.backend": "eager", "params.dtype": "float32"})
    found = by(run("models"), "model", "mode")
    all_ok(found.values())
    assert len(found) == 16
    assert "tokens_per_second" in found["bert", "eval"].metrics
    assert "images_per_second" in found["resnet", "train"].metrics


def test_a_backend_or_value_that_cannot_work_says_why():
    backends = ["eager", "cudagraphs", "xla_lazy", "inducter"]
    configure(models={"params.model": "vit", "params.mode": "eval", "params.dtype": "fp32", "params.backend": backends})
    found = by(run("models", "--profile", "full", code=3), "backend")
    assert {name: one.status for name, one in found.items()} == dict(
        zip(backends, ["failed", "skipped", "skipped", "failed"], strict=True)
    )
    assert found["eager"].reason == "params.dtype cannot be 'fp32'. Use one of: float32, bfloat16, float16."
    assert found["cudagraphs"].reason == "the backend cudagraphs needs a GPU"
    assert "needs torch_xla" in found["xla_lazy"].reason
    assert "Use one of: eager, inductor" in found["inducter"].reason


WRONG_BACKENDS = """
    import torch
    from nightbench import benchmark
    from nightbench.harness.backends import BACKENDS, Backend
    from nightbench.suites.stepping import model_step, preload_step
    from nightbench.suites.workload import Workload

    def one_wrong_gradient(model):
        def forward(x):
            weights = dict(model.named_parameters())
            bias = weights["3.bias"]
            return torch.func.functional_call(model, weights | {"3.bias": 1.1 * bias - 0.1 * bias.detach()}, x)
        return forward

    BACKENDS.update(
        right=Backend(compile=lambda model: lambda x: model(x * 3 / 3)),
        scaled=Backend(compile=lambda model: lambda x: model(x) * 1.02),
        nan=Backend(compile=lambda model: lambda x: model(x) * torch.nan),
        gradient=Backend(compile=one_wrong_gradient),
    )

    @benchmark(
        params={"backend": ["right", "scaled", "nan", "gradient"], "mode": ["eval", "train"], "dropout": [0, 0.5]},
        preload=preload_step,
    )
    def mlp(device, backend, mode, dropout):
        layers = [torch.nn.Linear(16, 16), torch.nn.BatchNorm1d(16), torch.nn.Dropout(dropout), torch.nn.Linear(16, 4)]
        workload = Workload(module=torch.nn.Sequential(*layers), args=(torch.randn(32, 16),))
        yield from model_step(workload, device, mode, backend)
"""


def test_a_wrong_backend_is_incorrect():
    write("wrong.py", WRONG_BACKENDS)
    configure(wrong={"source": "wrong.py"})
    found = by(run("wrong", code=3), "backend", "mode", "dropout")
    for (backend, mode, _), one in found.items():
        right = backend == "right" or (backend, mode) == ("gradient", "eval")
        assert one.status == ("ok" if right else "incorrect"), one
        assert bool(one.metrics) == right
    assert len(found) == 16
    assert found["scaled", "eval", 0].reason == "output 0 differs from eager: relative error 0.02, tolerance 0.003"
    assert found["gradient", "train", 0.5].reason.startswith("the gradient of 3.bias differs from eager")


LAZY_WORK = """
    import torch
    from nightbench import Metric, Step, benchmark
    from nightbench.harness import xla
    from nightbench.suites.stepping import model_step
    from nightbench.suites.workload import Workload

    torch_xla = xla.load()

    @benchmark
    def products():
        a = torch.randn(1024, 1024).to("xla")
        calls = []

        def run():
            calls.append(None)
            return a @ a @ a

        def metrics(latency):
            count, _, recent = torch_xla.debug.metrics.metric_data("ExecuteTime")
            yield Metric("calls", len(calls), "count")
            yield Metric("executions", count, "count")
            yield Metric("fastest_execution", min(nanoseconds for _, nanoseconds in recent) / 1e9, "s")

        return Step(run, metrics=metrics)

    @benchmark
    def fallback():
        a = torch.randn(8, 8).to("xla")
        return lambda: torch.lgamma(a)

    @benchmark
    def checked_without_narrow_products():
        seen = set()

        class Products(torch.utils._python_dispatch.TorchDispatchMode):
            def __torch_dispatch__(self, operator, types, args, kwargs=None):
                if "mm" in str(operator) or "convolution" in str(operator):
                    seen.add((args[0].device.type, args[0].dtype))
                return operator(*args, **kwargs or {})

        module = torch.nn.Sequential(torch.nn.Conv1d(4, 4, 1), torch.nn.Linear(4, 4))
        workload = Workload(module=module, args=(torch.randn(2, 4, 4),)).cast(torch.bfloat16)
        for step in model_step(workload, "cpu", "train", "xla_lazy"):
            with Products():
                step.check()
            yield Step(step.run, check=lambda: {dtype for device, dtype in seen if device == "cpu"} == {torch.float32})

    @benchmark
    def starts_xla_in_the_step():
        def metrics(latency):
            yield Metric("executions", torch_xla.debug.metrics.metric_data("ExecuteTime")[0], "count")

        return Step(lambda: torch.ones(8).to("xla") * 2, metrics=metrics)
"""


def test_xla_timings_contain_the_execution(store):
    """Against XLA's own clock, which holds on a busy machine too. Tracing two products takes microseconds."""
    write("lazy.py", LAZY_WORK)
    configure(lazy={"source": "lazy.py"})
    found = by(run("lazy", environment="torch29"), "benchmark")
    all_ok(found.values())
    assert found["starts_xla_in_the_step"].metrics["executions"] > 3
    metrics = found["products"].metrics
    assert metrics["executions"] == metrics["calls"] > 3
    assert metrics["latency"] >= metrics["fastest_execution"] > 1e-3
    fallbacks = {case.benchmark: context["fallback_ops"] for case, context in contexts(store).items()}
    assert fallbacks == {name: [] for name in found} | {"fallback": ["aten::lgamma"]}


@pytest.mark.parametrize(("device", "for_libtpu"), [("CPU", 1), ("TPU", 2)])
def test_each_xla_flag_goes_to_the_library_that_knows_it(device, for_libtpu, monkeypatch):
    monkeypatch.setattr(os, "environ", {"PJRT_DEVICE": device})
    flags = ["--xla_tpu_enable_flash_attention=true", "--xla_enable_async_all_gather=true", "--xla_dump_to=dump"]
    xla.add_flags(" ".join(flags))
    assert os.environ["LIBTPU_INIT_ARGS"].split() == flags[:for_libtpu]
    assert os.environ["XLA_FLAGS"].split() == flags[for_libtpu:]


def test_xla_reports_its_metrics_its_device_and_takes_flags(store, tmp_path):
    flags = f"--xla_dump_to={tmp_path}/dump"
    configure(xla={"params.model": "bert", "params.backend": ["xla_lazy", "openxla"], "params.xla_flags": flags})
    found = by(run("xla", environment="torch29"), "backend", "mode")
    all_ok(found.values())
    assert len(found) == 4
    for one in found.values():
        assert min(one.metrics[name] for name in ("trace_time", "xla_compile_time", "compile_count")) > 0
        assert one.metrics["fallback_ops"] == 0
    assert found["xla_lazy", "eval"].metrics["compile_count"] == 1
    assert {context["pjrt_device"] for context in contexts(store).values()} == {"CPU"}
    assert list(Path("dump").glob("*.txt"))


@pytest.mark.parametrize("device", ["tpu", "cuda"])
def test_a_suite_that_needs_an_accelerator_never_falls_back_to_the_cpu(device, monkeypatch):
    if device == "tpu" and has_tpu():
        pytest.skip("this machine has a TPU")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    configure(xla={"device": device})
    [outcome] = run("xla", environment="torch29", code=3)
    assert (outcome.status, outcome.metrics) == ("failed", {})
    assert f"needs the device '{device}'" in outcome.reason


def test_thunder_compiles_the_whole_model_and_agrees_with_eager():
    configure(thunder={"params.model": "vit", "params.backend": "thunder"})
    found = by(run("thunder", environment="torch29"), "mode")
    all_ok(found.values())
    assert {mode: one.metrics["inductor_subgraphs"] for mode, one in found.items()} == {"eval": 0, "train": 0}


PRELOAD_EVERYTHING = """
    import sys
    sys.path.append(sys.argv[1])
    from nightbench.harness import parent
    from nightbench.harness.loading import Suite

    for name in sys.argv[2:]:
        suite = Suite(name, ".", {}, None)
        for case in suite.listing("cpu", {}):
            reply = parent._preload(suite, case | {"device": "cpu"})
            assert reply.get("forkable") or reply.get("status") == "skipped", (name, case, reply)
"""


@pytest.mark.parametrize(
    ("environment", "suites"), [("torch", ["models", "float8", "kernels", "llm"]), ("torch29", ["xla", "thunder"])]
)
def test_no_suite_keeps_its_parent_from_forking(environment, suites):
    script = write("preload.py", PRELOAD_EVERYTHING)
    done = subprocess.run([python(environment), script, ROOT / "src", *suites], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
