"""A store that has something for every view of the dashboard."""

from itertools import product

from nightbench.analysis.findings import Cause, Culprit, OperatorGrowth
from nightbench.records import Case, Metric
from nightbench.runner.troubles import Trouble, record_troubles
from nightbench.store.releases import record_verdict
from report_support import MATMUL, a_finding, a_verdict, add_night, failed, measured, noisy, raise_findings

MARKUP = "</script><img src=x onerror=alert(1)><b>bold</b>"
HOSTILE = Case("attention", MARKUP, {"__proto__": "x", "it's": 1})
VANISHING = Case("attention", "softmax")
NIGHTS = 14


def model(name, backend):
    return Case("models", "step", {"model": name, "backend": backend, "mode": "eval", "dtype": "bfloat16"})


def memory(mebibytes):
    return Metric("peak_memory", mebibytes * 2**20, "B")


def night_results(days_ago):
    """matmul slowed by 25% two nights ago. Tonight one case broke, and inductor fails on the slowest model."""
    [jitter] = noisy(1, 1, seed=days_ago)
    results = [
        measured(MATMUL, 0.0125 if days_ago == 0 else 0.01 * jitter * (1.25 if days_ago <= 2 else 1), memory(64))
    ]
    results.append(
        measured(HOSTILE, 0.002 * jitter, memory(8)) if days_ago else failed(HOSTILE, MARKUP, f"log {MARKUP}")
    )
    results += [measured(VANISHING, 0.001 * jitter)] if days_ago else []
    for name, speedup in (("bert", 2), ("llama", 8), ("vit", 0.1)):
        results.append(measured(model(name, "eager"), 0.08 * jitter, memory(400), Metric("compile_time", 0.1, "s")))
        compiled = measured(
            model(name, "inductor"), 0.08 * jitter / speedup, memory(300), Metric("compile_time", 20, "s")
        )
        results.append(failed(compiled.case) if (name, days_ago) == ("vit", 0) else compiled)
    for provider, tokens in product(("plain", "liger"), (1024, 2048, 4096)):
        case = Case("kernels", "rms_norm", {"provider": provider, "tokens": tokens, "hidden": 4096, "mode": "full"})
        cost = tokens * (1 if provider == "liger" else 3)
        results.append(measured(case, cost * 1e-7 * jitter, memory(cost / 16)))
    for weights, speed in (("bfloat16", 100), ("int4", 250), ("int8", 160)):
        metrics = Metric("time_to_first_token", 0.05, "s"), Metric("decode_throughput", speed, "tokens/s")
        case = Case("llm", "generate", {"model": "llama_1b", "weights": weights, "batch_size": 1})
        results.append(measured(case, 128 / speed, *metrics, memory(2500), Metric("energy", 300, "J")))
    return results


def fill(store):
    for days_ago in range(NIGHTS):
        torch = "2.10.0" if days_ago <= 2 else "2.9.0"
        add_night(store, days_ago, night_results(days_ago), torch=torch, missing=[] if days_ago else [VANISHING])
    add_night(store, 6.5, night_results(6), origin="release", branch="v1.0", label="v1.0")
    add_night(store, 4.5, [measured(MATMUL, 0.009)], origin="run", branch="experiment")
    cause = Cause(
        culprits=(Culprit(commit="c" * 40, subject=MARKUP),), operators=(OperatorGrowth("aten::mm", 0.008, 0.0105),)
    )
    raise_findings(
        store, a_finding("f1", days_ago=2, cause=cause), a_finding("f2", HOSTILE, kind="broken", reason=MARKUP)
    )
    record_troubles(store, [Trouble("t", "no_worker", f"No worker has the tag tpu. {MARKUP}")])
    record_verdict(store, a_verdict(label="v2.0", reason=MARKUP))
