import csv
import json
import math
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightbench.analysis.speedup import Estimate, geomean, percentiles
from nightbench.errors import InputError
from nightbench.formats.importing import import_files
from nightbench.formats.rows import Supplied
from nightbench.records import Case, Metric, Result, Run
from nightbench.report.images import render_chart
from nightbench.report.speedup import notes
from nightbench.report.speedup_chart import chart
from nightbench.report.speedup_data import compare
from nightbench.report.speedup_groups import Request
from support import SHARED, nightbench

REPORTS = SHARED / "xla_reports"


def result(model, backend, samples, hardware="A100", **params):
    case = Case("models", "step", {"model": model, "backend": backend, "mode": "eval"} | params)
    if isinstance(samples, str):
        return Result(case=case, hardware=hardware, status=samples)
    samples = samples if isinstance(samples, list) else [samples]
    middle = float(np.median(samples))
    metrics = [Metric("latency", middle, "s", samples=samples), Metric("throughput", 1 / middle, "tokens/s")]
    return Result(case=case, hardware=hardware, status="ok", metrics=metrics)


def timed(case, seconds):
    return Result(case=case, hardware="H100", status="ok", metrics=[Metric("latency", seconds, "s")])


def night(store, day, *results):
    store.add(Run(id=f"night-{day}", timestamp=datetime(2024, 1, day, tzinfo=UTC), origin="nightly"), *results)


def speedups(store, **request):
    (comparison,) = compare(store, Request(**request))
    return comparison.speedups


def geomeans(found):
    return [summary.geomean and pytest.approx(summary.geomean.value) for summary in found.summaries]


@given(st.lists(st.floats(0.01, 100), min_size=1, max_size=30))
def test_percentiles_and_geomeans_agree_with_numpy(values):
    assert percentiles(values) == pytest.approx(np.percentile(values, [95, 50, 5]))
    mean = np.exp(np.mean(np.log(values)))
    expected = (mean, mean * 0.1 / math.sqrt(len(values)))
    assert geomean([Estimate(value, value / 10) for value in values]) == pytest.approx(expected)


def test_a_failure_is_left_out_of_every_geomean_and_not_papered_over(store):
    fine = [result("a", "eager", 4), result("a", "inductor", 2), result("b", "eager", 9)]
    night(store, 1, *fine, result("b", "inductor", 1))
    night(store, 2, *fine[:2], result("b", "eager", 3), result("b", "inductor", "oom"))
    for metric in ("latency", "throughput"):
        found = speedups(store, metric=metric)
        assert (geomeans(found), found.covered, found.left_out) == ([1, 2], ["a"], {"b": "inductor: oom"})
    assert geomeans(speedups(store, view="geomean")) == [1, 2, 1, 2]


def test_a_models_speedup_is_over_the_cases_that_its_backends_share(store):
    night(store, 1, result("a", "eager", 8, n=1), result("a", "eager", 8, n=2), result("a", "inductor", 4, n=1))
    night(store, 2, result("a", "eager", 8, n=1), result("a", "eager", 1, n=2))
    found = speedups(store)
    assert [(one.speedup.value, one.cases) for one in found.models] == [(1, 1), (2, 1)]
    assert found.left_out == {"a": "some cases; inductor: not run"}


def test_one_broken_night_is_a_gap_and_does_not_shrink_the_others(store):
    for day, models in enumerate(["abc", "a", "abc"], 1):
        night(store, day, *(result(model, "eager", 1 / day) for model in models))
    found = speedups(store, view="geomean")
    assert (geomeans(found), found.covered) == ([1, None, 3], ["a", "b", "c"])
    assert geomeans(speedups(store, view="geomean", runs=1)) == [3]
    assert geomeans(speedups(store, against="latest")) == [1]
    assert geomeans(speedups(store, since=datetime(2024, 1, 2, tzinfo=UTC), pattern="model=a")) == [1.5]


def test_errors_come_from_the_samples_and_the_mean_is_an_option(store):
    night(store, 1, result("a", "eager", 6), result("a", "inductor", [1, 1, 4]))
    assert speedups(store).models[1].speedup == pytest.approx((6, 6 * math.sqrt(3)))
    assert speedups(store, mean=True).models[1].speedup == pytest.approx((3, 3 * math.sqrt(3) / 2))


def test_one_stall_among_many_samples_does_not_swamp_the_error(store):
    night(store, 1, result("a", "eager", 10), result("a", "inductor", [9, 11] * 5 + [10, 10, 1000]))
    assert speedups(store).models[1].speedup == pytest.approx((1, 0.14826))


def test_hardware_and_modes_are_never_mixed_and_filters_choose_among_them(store):
    places = [("A100", "eval"), ("A100", "train"), ("H100", "eval")]
    models = ["dlrm", "drq"]
    night(store, 1, *(result(m, b, 1, h, mode=mode) for h, mode in places for m in models for b in ("eager", "x")))
    assert [(one.group.hardware, one.group.mode) for one in compare(store, Request())] == places
    assert speedups(store, hardware="a1", mode="training", tiers=[3]).covered == ["drq"]
    assert speedups(store, hardware="H100", exclude=["drq"]).covered == ["dlrm"]
    for request, message in [
        (Request(hardware="V100"), "hardware 'V100'"),
        (Request(baseline="eagre"), "Did you mean 'eager'"),
        (Request(metric="latancy"), "Did you mean 'latency'"),
        (Request(pattern="nothing"), "No case is left"),
        (Request(by="size"), "No result has the parameter size"),
    ]:
        with pytest.raises(InputError, match=message):
            compare(store, request)


def test_each_kernel_is_compared_with_its_own_reference(store):
    times = [("rope", "huggingface", 4), ("rope", "liger", 2), ("jsd", "torch", 3), ("jsd", "liger", 1)]
    cases = [(Case("liger", kernel, {"provider": provider}), time) for kernel, provider, time in times]
    night(store, 1, *(timed(case, time) for case, time in cases))
    found = compare(store, Request())
    assert [(one.group.baseline, geomeans(one.speedups)) for one in found] == [
        ("huggingface", [1, 2]),
        ("torch", [1, 3]),
    ]
    assert math.isnan(found[0].speedups.summaries[1].geomean.error)


def test_kernels_at_one_models_sizes_stay_apart(store):
    cases = [Case("kernels", name, {"model": "llama", "provider": p}) for name in "ab" for p in ("plain", "liger")]
    night(store, 1, *(timed(case, seconds) for case, seconds in zip(cases, [2, 1, 8, 1], strict=True)))
    found = speedups(store)
    assert (found.covered, geomeans(found)) == (["a/llama", "b/llama"], [1, 4])


def test_a_setting_that_the_baseline_lacks_makes_a_backend_of_its_own(store):
    plain = {"rows": 16, "variant": "high_precision"}
    recipes = [
        plain | {"variant": "float8", "recipe": recipe, "emulated": False} for recipe in ("rowwise", "tensorwise")
    ]
    night(store, 1, *(timed(Case("f8", "linear", params), 1 / n) for n, params in enumerate([plain, *recipes], 1)))
    for backends in ([], ["high_precision", "float8"]):
        found = speedups(store, backends=backends)
        assert [one.backend for one in found.summaries] == ["high_precision", "float8 rowwise", "float8 tensorwise"]
        assert geomeans(found) == [1, 2, 3]


def test_every_format_shows_the_numbers_and_what_was_left_out(store):
    night(store, 1, result("a", "eager", 4), result("a", "inductor", 2), result("=<b>", "eager", 1))
    assert "Left out: =<b> (inductor: not run)" in nightbench("speedup").stdout
    (comparison,) = json.loads(nightbench("speedup", "geomean", "--format", "json").stdout)["comparisons"]
    assert [one["speedup"] for one in comparison["geomeans"]] == [1, 2]
    nightbench("speedup", "--output", "out.csv")
    last = list(csv.DictReader(Path("out.csv").read_text().splitlines()))[-1]
    assert (last["model"], last["speedup"], last["models"], last["left_out"]) == ("(geomean)", "2.0", "1", "'=<b>")
    nightbench("speedup", "--output", "out.png")
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")
    for view in ("latest", "percentiles", "geomean"):
        request = Request(view=view, backends=["eager", "inductor", "absent"])
        picture = render_chart(chart(compare(store, request), request), "svg").decode()
        assert "Left out: =&lt;b&gt;" in picture
        assert "mark-symbol role-mark" in picture


@pytest.fixture
def xla(store):
    if not REPORTS.is_dir():
        pytest.skip("pytorch/xla's reports are not here")
    import_files(store, sorted(REPORTS.glob("*.jsonl")), Supplied())
    return store


def upstream(store, name, view, backends=("inductor", "openxla"), **request):
    hardware, mode, *_ = name.split(".")
    rows = [line.split(",") for line in (REPORTS / f"{name}.csv").read_text().splitlines() if line[0] != "#"]
    return rows, speedups(store, view=view, hardware=hardware, mode=mode, backends=backends, **request)


def near(cells):
    return pytest.approx([float(cell) for cell in cells if cell], abs=1e-8)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a6000.training.latest", {}),
        ("v100.inference.latest", {"backends": ["inductor", "openxla", "xla_lazy"]}),
        ("v100.inference.latest.tier1", {"tiers": [1]}),
        (
            "v100.inference.latest.openxla_baseline",
            {"backends": ["openxla", "inductor"], "against": "latest", "tiers": [1]},
        ),
    ],
)
def test_upstreams_latest_reports(xla, name, options):
    rows, found = upstream(xla, name, "latest", **options)
    backends = [summary.backend for summary in found.summaries]
    cells = [(backend, row[1 + 3 * index : 4 + 3 * index]) for row in rows for index, backend in enumerate(backends)]
    expected = {(backend, model): near(numbers) for backend, (*numbers, model) in cells if model}
    assert {(one.backend, one.model): list(one.speedup) for one in found.models if one.speedup} == expected


def test_upstreams_grouped_report(xla):
    rows, found = upstream(xla, "v100.inference.latest_grouped", "latest")
    estimates = [one.speedup for one in found.models] + [one.geomean for one in found.summaries]
    assert [number for one in estimates for number in one] == near(cell for row in rows for cell in row[1:])


@pytest.mark.parametrize(
    ("name", "view", "against"),
    [
        ("a6000.inference.speedup", "geomean", "oldest"),
        ("v100.inference.speedup", "geomean", "oldest"),
        ("v100.inference.speedup.baseline_latest", "geomean", "latest"),
        ("v100.inference.histogram", "percentiles", "oldest"),
    ],
)
def test_upstreams_reports_over_time(xla, name, view, against):
    rows, found = upstream(xla, name, view, against=against)
    numbers = [number for summary in found.summaries for number in getattr(summary, view)]
    assert numbers == near(cell for row in rows for cell in row[1:])
    assert {str(summary.time.replace(tzinfo=None)) for summary in found.summaries} == {row[0] for row in rows}


def test_where_upstream_sets_one_model_beside_two(xla):
    rows, found = upstream(xla, "v100.inference.speedup.lazytensor", "geomean", ["inductor", "xla_lazy"])
    assert list(found.summaries[-1].geomean) == near(rows[-1][3:])
    assert (found.covered, list(found.left_out)) == (["Background_Matting"], ["BERT_pytorch"])
    assert found.summaries[-2].geomean.value == pytest.approx(1.2957024)


def test_where_upstream_crashes(xla):
    assert speedups(xla, hardware="v100", mode="training").left_out == {"Background_Matting": "openxla: failed"}
    request = Request(hardware="a6000", mode="inference", backends=["inductor", "openxla"], view="percentiles")
    assert "No results: openxla." in notes(compare(xla, request)[0], request)
