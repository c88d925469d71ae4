"""`nightbench gate`: verdicts from stored and imported runs."""

import csv
import itertools
import json
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightbench.analysis import gate_noise
from nightbench.config.loading import load_config
from nightbench.errors import InputError
from nightbench.experiments.gating import gate_runs
from nightbench.records import Case, Metric, Note, Result, Run
from support import SHARED, nightbench, write

MIB = 2**20
LIGER = SHARED / "history" / "liger_h100.csv"
_days = itertools.count()


def result(name, seconds=1.0, *, status="ok", suite="ops", hardware="NVIDIA H100 PCIe", metrics=(), **fields):
    latency = [Metric("latency", seconds, "s", samples=[seconds] * 5)] if seconds is not None else []
    metrics = [*latency, *metrics] if status == "ok" else []
    return Result(case=Case(suite, name), hardware=hardware, status=status, metrics=metrics, **fields)


def add(store, label, results, *notes, **fields):
    day = next(_days)
    run = Run(
        id=f"r{day}", timestamp=datetime(2020, 1, 1, tzinfo=UTC) + timedelta(day), origin="run", label=label, **fields
    )
    store.add(run, *results, *notes)
    return run


def timings(count=12, noise=0.004, **changed):
    """Each call draws other noise. `changed` multiplies single cases, and `every` all of them."""
    draws = np.random.default_rng(timings.seed).normal(0, noise, count)
    timings.seed += 1
    every = changed.get("every", 1)
    return [result(f"c{n}", float(np.exp(draw)) * every * changed.get(f"c{n}", 1)) for n, draw in enumerate(draws)]


@pytest.fixture(autouse=True)
def _seeded():
    timings.seed = 0


def judge(store, policy="", candidate="new", baseline="old"):
    return gate_runs(load_config(write("nightbench.toml", policy)), store, candidate, baseline)


def between(store, old, new, policy="", nights=0):
    for _ in range(nights):
        add(store, None, timings())
    add(store, "old", old)
    add(store, "new", new)
    return judge(store, policy)


def blocked(verdict):
    return [(check.state, check.name) for check in verdict.blockers]


def waiver(bound, expires="2999-01-01", selection='pattern = "c3"'):
    return (
        f'[[gate.waivers]]\n{selection}\nbound = "{bound}"\nreason = "A fix"\nowner = "ops team"\nexpires = {expires}\n'
    )


@pytest.mark.parametrize("nights", [0, 12])
def test_an_unchanged_candidate_passes(store, nights):
    verdict = between(store, timings(), timings(), nights=nights)
    assert (verdict.verdict, verdict.counts) == ("pass", {"within": 13})
    assert ("their own history" in verdict.method) == bool(nights)


@pytest.mark.parametrize("nights", [0, 12])
def test_one_slow_case_fails(store, nights):
    verdict = between(store, timings(), timings(c3=1.15), nights=nights)
    assert (verdict.verdict, blocked(verdict)) == ("fail", [("worse", "ops/c3")])
    assert 1.05 < verdict.blockers[0].low < verdict.blockers[0].ratio < verdict.blockers[0].high


def test_with_history_several_slow_cases_fail_and_a_fast_one_is_an_improvement(store):
    verdict = between(store, timings(), timings(c1=1.3, c2=0.7), nights=12)
    assert blocked(verdict) == [("worse", "ops/c1")]
    assert [check.name for check in verdict.improvements] == ["ops/c2"]
    add(store, "newer", timings(c1=1.2, c2=1.2, c3=1.2, c4=1.2))
    assert {("worse", f"ops/c{n}") for n in (1, 2, 3, 4)} <= set(blocked(judge(store, candidate="newer")))


def test_a_slowdown_of_everything_is_not_taken_for_noise(store):
    assert blocked(between(store, timings(), timings(every=1.15)))[0] == ("worse", "ops (geomean)")


def test_a_geomean_can_fail_where_no_case_does(store):
    verdict = between(store, timings(), timings(every=1.035), '[gate]\nmax_geomean_slowdown = "2%"', nights=12)
    assert blocked(verdict)[0] == ("worse", "ops (geomean)")
    assert verdict.counts["worse"] == 1


def test_samples_that_agree_within_a_run_prove_nothing(store):
    verdict = between(store, [result("only", 1.0)], [result("only", 1.3)])
    assert blocked(verdict) == [("undecided", "ops/only")]
    assert "+30.0% (at most" in verdict.blockers[0].reason


def test_a_noisy_series_is_undecided_even_where_it_looks_unchanged(store):
    for _ in range(12):
        add(store, None, timings(1, noise=0.15))
    assert blocked(between(store, timings(1), timings(1))) == [("undecided", "ops/c0")]


def test_nights_that_already_have_the_slowdown_do_not_hide_it(store):
    for label, factor in [(None, 1)] * 12 + [("old", 1), (None, 1), (None, 1.2), (None, 1.2), ("new", 1.2)]:
        add(store, label, timings(c3=factor))
    assert judge(store).verdict == "fail"


def test_an_old_step_in_the_history_does_not_hide_a_new_one(store):
    for night in range(20):
        add(store, None, timings(c3=2 if night < 10 else 1))
    assert between(store, timings(), timings(c3=1.2)).verdict == "fail"


@pytest.mark.parametrize("nights", [0, 12])
def test_a_quarter_of_the_timings_moving_by_chance_never_fails(store, nights):
    chance = np.random.default_rng(1)
    for _ in range(nights):
        add(store, None, timings(60))
    add(store, "old", timings(60))
    for trial in range(5):
        moved = {f"c{n}": chance.uniform(1.07, 1.4) ** chance.choice([-1, 1]) for n in chance.permutation(60)[:15]}
        add(store, f"new{trial}", timings(60, **moved), branch=f"trial{trial}")
        assert judge(store, candidate=f"new{trial}").verdict == "inconclusive"


def test_later_runs_under_the_labels_settle_what_was_undecided(store):
    assert between(store, timings(1), timings(1, c0=1.3)).verdict == "inconclusive"
    for _ in range(2):
        add(store, "old", timings(1))
        add(store, "new", timings(1, c0=1.3))
    assert judge(store).verdict == "fail"


def test_repeats_outvote_an_odd_run(store):
    assert between(store, timings(), timings(c1=1.1, c2=1.1, c3=0.9)).verdict == "inconclusive"
    for _ in range(3):
        add(store, "old", timings())
        add(store, "new", timings())
    assert judge(store).verdict == "pass"


def test_a_label_that_moved_to_another_commit_leaves_its_old_results_behind(store):
    add(store, "old", timings(), commit="a")
    add(store, "new", timings(), commit="b")
    add(store, "new", timings()[1:], commit="c")
    assert blocked(judge(store)) == [("missing", "ops/c0")]


def test_the_same_software_cannot_be_worse_than_itself(store):
    lock = {"name": "main", "platform": "p", "python": "3", "requirements": "", "commit": "a", "interpreter": None}
    for label, slow in (("old", 1), ("new", 2)):
        results = [
            result(f"c{n}", slow if n == 0 else 1 + n * slow / 1e4, environment="e", code_hash="h") for n in range(9)
        ]
        add(store, label, results, Note("lock", "main@p", lock | {"id": "e"}))
    assert blocked(judge(store)) == [("undecided", "ops/c0")]


@pytest.mark.parametrize("status", ["failed", "crashed", "timeout", "oom", "incorrect"])
def test_a_case_that_worked_and_is_now_broken_fails(store, status):
    verdict = between(store, timings(), [*timings()[1:], result("c0", status=status, reason="boom")])
    assert (verdict.verdict, verdict.blockers[0].reason) == ("fail", f"{status}: boom")


def test_a_retry_makes_up_for_a_crash_but_not_for_a_wrong_output(store):
    between(store, timings(), [result("c0", status="crashed"), result("c1", status="incorrect")])
    add(store, "new", timings())
    assert blocked(judge(store)) == [("broken", "ops/c1")]


def test_what_never_worked_or_is_new_is_counted_and_does_not_block(store):
    dead = result("dead", status="failed")
    verdict = between(store, [*timings(), dead], [*timings(), dead, result("fresh")])
    assert (verdict.verdict, verdict.coverage[0].new, verdict.coverage[0].never_worked) == ("pass", 1, 1)


@pytest.mark.parametrize(
    ("instead", "reason"),
    [
        ([], "no result"),
        ([result("c0", status="skipped", reason="too slow")], "skipped: too slow"),
        ([result("c0", hardware="A100")], "other hardware: A100"),
        ([result("c0", None, metrics=[Metric("latency", 1, "cycles")])], "unit has changed"),
        ([result("c0", None, metrics=[Metric("other", 1, "s")])], "no such value"),
        ([result("c0", float("nan"))], ""),
        ([result("(setup)", status="failed", reason="no device")], "set-up failed: no device"),
    ],
)
def test_a_candidate_cannot_pass_without_a_case(store, instead, reason):
    verdict = between(store, timings(), [*timings()[1:], *instead])
    assert (verdict.verdict, blocked(verdict)) == ("inconclusive", [("missing", "ops/c0")])
    assert reason in verdict.blockers[0].reason
    assert (verdict.coverage[-1].measured, verdict.coverage[-1].required) == (11, 12)


@pytest.mark.parametrize(
    ("setup", "planned", "expected"),
    [("failed", "", [("missing", "more")]), ("timeout", "ab", [("missing", "more")]), ("skipped", "", [])],
)
def test_what_the_baseline_meant_to_measure_and_did_not_is_no_pass(store, setup, planned, expected):
    cases = [{"benchmark": name, "params": "{}"} for name in planned]
    notes = [Note("run", "", {"jobs": [{"suite": "more", "worker": ""}]})]
    notes += [Note("plan", "more", {"suite": "more", "worker": "", "cases": cases})] if planned else []
    add(store, "old", [*timings(), result("(setup)", status=setup, suite="more")], *notes)
    add(store, "new", [*timings(), result("a", 100, suite="more")])
    assert blocked(judge(store)) == expected


def test_comparing_nothing_is_no_pass(store):
    assert between(store, [result("a", status="failed")], [result("a")]).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ('required_hardware = ["h100", "gpu"]', "pass"),
        ('required_hardware = "H10"', "inconclusive"),
        ('required_hardware = "tpu"', "inconclusive"),
        ('required_suites = "ops"', "pass"),
        ('required_suites = "xla"', "inconclusive"),
    ],
)
def test_required_hardware_and_suites(store, policy, expected):
    results = [result("a", worker="gpu+large")]
    assert between(store, results, results, f"[gate]\n{policy}").verdict == expected


def with_metric(name, value, unit, **fields):
    return [result("a", metrics=[Metric(name, value, unit)], **fields)]


@pytest.mark.parametrize(
    ("device", "before", "after", "expected"),
    [
        ("cpu", 0, 2 * MIB, "pass"),
        ("cpu", 1 * MIB, 3 * MIB, "pass"),
        ("cpu", 0, 20 * MIB, "fail"),
        ("cpu", 100 * MIB, 102 * MIB, "pass"),
        ("cpu", 100 * MIB, 120 * MIB, "fail"),
        ("cuda", 10 * MIB, 12 * MIB, "fail"),
        ("cuda", 0, 0, "pass"),
    ],
)
def test_memory(store, device, before, after, expected):
    old, new = (with_metric("peak_memory", value, "B", device=device) for value in (before, after))
    assert between(store, old, new).verdict == expected


def steadily(store, name, before, after, unit, policy=""):
    for night in range(8):
        add(store, None, with_metric(name, before * (1 + night % 3 / 1000), unit))
    return between(store, with_metric(name, before, unit), with_metric(name, after, unit), policy).verdict


@pytest.mark.parametrize(
    ("metric", "policy", "expected"),
    [
        (("throughput", 100, 80, "tokens/s"), "", "fail"),
        (("throughput", 100, 130, "tokens/s"), "", "pass"),
        (("compile_time", 10, 30, "s"), "", "pass"),
        (("compile_time", 10, 30, "s"), '[gate]\nmax_compile_slowdown = "50%"', "fail"),
        (("compile_time", 0.01, 0.2, "s"), '[gate]\nmax_compile_slowdown = "50%"', "pass"),
        (("peak_reserved_memory", 1e9, 2e9, "B"), "", "pass"),
        (("energy", 10, 20, "J"), "", "pass"),
        (("energy", 10, 20, "J"), '[[gate.limits]]\nmetric = "energy"\nmax_slowdown = "10%"', "fail"),
        (("peak_memory", 1e9, 1.2e9, "B"), '[gate]\nmax_memory_growth = "30%"', "pass"),
        (("peak_memory", 1e9, 1.2e9, "B"), '[[gate.limits]]\nsuite = "ops"\nmax_slowdown = "30%"', "fail"),
        (("peak_memory", 1e9, 1.2e9, "B"), '[[gate.limits]]\nmetric = "peak_*"\nignore = true', "pass"),
    ],
)
def test_which_metrics_are_judged(store, metric, policy, expected):
    assert steadily(store, *metric, policy) == expected


def test_the_last_limit_that_matches_counts_and_an_idle_one_is_pointed_out(store):
    policy = """
        [[gate.limits]]
        suite = "o*"
        max_slowdown = "50%"
        [[gate.limits]]
        pattern = "c2"
        max_slowdown = "10%"
        [[gate.limits]]
        suite = "opps"
        max_slowdown = "1%"
    """
    verdict = between(store, timings(), timings(every=1.3), policy, nights=12)
    assert blocked(verdict) == [("worse", "ops/c2")]
    assert verdict.remarks == ("The limit for suite opps matches nothing.",)


def test_an_optional_case_may_be_missing_but_not_worse(store):
    policy = '[[gate.limits]]\npattern = "c0"\nrequired = false'
    assert between(store, timings(), timings()[1:], policy).verdict == "pass"
    add(store, "new", timings(c0=1.5)[:1])
    assert judge(store, policy).verdict == "fail"


def test_a_waiver_counts_up_to_its_bound_and_its_last_day(store):
    assert between(store, timings(), timings(c3=3)).verdict == "fail"
    today = datetime.now(UTC).date()
    for policy, answer, state in [
        (waiver("250%", today + timedelta(1)), "pass", "used"),
        (waiver("50%"), "fail", "exceeded"),
        (waiver("250%", today - timedelta(1)), "fail", "expired"),
        (waiver("broken"), "fail", "unused"),
        (waiver("250%", selection='pattern = "c4"'), "fail", "unused"),
    ]:
        verdict = judge(store, policy)
        assert (verdict.verdict, verdict.waivers[0].state) == (answer, state)
        assert len(verdict.waived) == (state == "used")


def test_a_waiver_excuses_only_what_it_says(store):
    between(store, timings(4), [*timings(2), result("c3", status="oom")])
    assert judge(store, waiver("900%")).verdict == "fail"
    assert judge(store, waiver("broken")).verdict == "inconclusive"
    assert judge(store, waiver("broken") + waiver("missing", selection='suite = "ops"')).verdict == "pass"


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("[gate]\nmax_slowdown = 5", 'gate.max_slowdown: 5 is not a percentage. Write it as "5%"'),
        ("[gate.waivers]\nreason = 'x'", "double brackets"),
        (waiver("20%").replace('owner = "ops team"', ""), "gate.waivers.0.owner: this key is required"),
        (waiver("any"), "'any' is not a bound"),
        (waiver("20%", '"01/02/2030"'), "is not a date"),
        (waiver("20%", selection=""), "say what it applies to"),
        ("[[gate.limits]]\nsuite = 'a'\nmax_slowdwn = '5%'", "Did you mean 'max_slowdown'"),
    ],
)
def test_a_bad_policy_is_explained(policy, message):
    with pytest.raises(InputError, match=message):
        load_config(write("nightbench.toml", policy))


def test_a_waiver_s_date_may_be_quoted():
    assert load_config(write("nightbench.toml", waiver("5%", '"2030-02-01"'))).gate.waivers[0].expires == date(
        2030, 2, 1
    )


def test_names_that_cannot_be_judged(store):
    run = add(store, "old", timings())
    for candidate, baseline, message in [
        ("olde", "old", "Did you mean 'old'"),
        (run.id, "old", "name the same run"),
        ("old", None, "Give --baseline"),
    ]:
        with pytest.raises(InputError, match=message):
            judge(store, candidate=candidate, baseline=baseline)


@given(st.lists(st.floats(-3, 3), min_size=1, max_size=40), st.floats(1e-8, 1e-3))
def test_more_checks_never_narrow_the_margin_for_failing(differences, risk):
    few, many = (gate_noise.from_differences(np.array(differences), one) for one in (risk, risk / 100))
    assert many.fail >= few.fail >= few.clear >= 0


def test_the_command_on_imported_files_and_its_exit_codes():
    for label, factor, count in (("v1", 1, 9), ("same", 1, 9), ("slow", 1.4, 9), ("short", 1, 8)):
        rows = [f"k{n},{(10 + (n * len(label) % 5) / 100) * (factor if n == 0 else 1)},ms" for n in range(count)]
        nightbench(
            "import",
            write("bench.csv", "\n".join(["benchmark,value,unit", *rows])),
            "--label",
            label,
            "--time",
            "2024-01-01",
        )
    for label, code, answer in (("same", 0, "pass"), ("slow", 1, "fail"), ("short", 3, "inconclusive")):
        done = nightbench("gate", label, "--baseline", "v1", "--format", "json", code=code)
        assert json.loads(done.stdout)["verdict"] == answer
    assert "nightbench import FILE --label short" in json.loads(done.stdout)["commands"]
    nightbench("gate", "nothing", "--baseline", "v1", code=2)


@pytest.mark.skipif(not LIGER.exists(), reason="needs the shared H100 history")
def test_real_h100_noise_does_not_fail_and_a_planted_slowdown_does(store, tmp_path):
    nights = {}
    with LIGER.open() as file:
        for row in csv.DictReader(file):
            nights.setdefault(row["timestamp"], {})[row["benchmark"]] = float(row["value"])
    nights = [nights[time] for time in sorted(nights)]
    old, new = nights[14:16]
    assert 0.24 < np.mean([abs(np.log(new[name] / old[name])) > 0.07 for name in old]) < 0.26

    def results(night):
        return [result(name, value) for name, value in night.items()]

    assert between(store, results(old), results(new)).verdict == "inconclusive"
    for night in nights[:14]:
        add(store, None, results(night))
    assert judge(store).verdict == "inconclusive"
    steady = sorted(old, key=lambda name: np.std(np.log([night[name] for night in nights])))[200]
    add(store, "planted", results(new | {steady: new[steady] * 1.2}))
    verdict = judge(store, candidate="planted")
    assert [check.benchmark for check in verdict.blockers if check.state == "worse"] == [steady]
