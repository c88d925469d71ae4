"""The release's statistics, on simulated pairs of processes."""

from dataclasses import replace

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from nightbench.analysis.comparison import LOOKS
from nightbench.analysis.gate import Gate, answer
from nightbench.analysis.gate_paired import PairedEvidence
from nightbench.analysis.policy import Policy
from nightbench.config.loading import load_config
from nightbench.experiments.releasing import open_cases
from nightbench.records import Case, Metric, Result, now
from support import write


def process(name, side, number, seconds=1.0, status="ok", memory=2**20):
    metrics = [Metric("latency", seconds, "s"), Metric("peak_memory", memory, "B")] if status == "ok" else []
    return Result(
        case=Case("ops", name), hardware="cpu", device="cpu", status=status, metrics=metrics, side=side, process=number
    )


def judged(results, config=None, **options):
    gate = Gate(Policy((config or load_config()).gate, now().date()))
    gate.examine(PairedEvidence(results, **options))
    gate.close()
    return gate


def simulate(draw, cases=3, config=None):
    """Sample as a release does. Return the answer, and the pairs that each case got."""
    config, results, pairs = config or load_config(), [], {f"c{n}": 0 for n in range(cases)}
    waiting = set(pairs)
    for look in LOOKS:
        for name in sorted(waiting):
            results += [draw(name, side, number) for number in range(pairs[name], look) for side in "AB"]
            pairs[name] = look
        if not (waiting := {case.benchmark for case in open_cases(config, results, 1)[1]}):
            break
    return answer(judged(results, config).checks), pairs


def noisy(seed, spread, **factors):
    chance = np.random.default_rng(seed)

    def draw(name, side, number):
        factor = factors.get(name, 1) if side == "B" else 1
        seconds = factor * float(np.exp(chance.normal(0, spread)))
        return process(name, side, number, seconds, memory=chance.uniform(0, 3 * 2**20))

    return draw


def test_an_unchanged_candidate_passes():
    assert {simulate(noisy(seed, 0.03))[0] for seed in range(20)} == {"pass"}


def test_processes_with_two_speeds_never_fail():
    chance = np.random.default_rng(0)
    answers = [simulate(lambda *which: process(*which, chance.choice([1, 1.3])), cases=2)[0] for _ in range(15)]
    assert "fail" not in answers


def test_a_slowdown_fails_and_only_it_gets_more_pairs():
    verdict, pairs = simulate(noisy(0, 0.005, c1=1.15))
    assert verdict == "fail"
    assert pairs["c1"] > pairs["c0"] == pairs["c2"] == LOOKS[0]


def test_a_few_disturbed_pairs_neither_block_nor_hide():
    for factor, expected in ((1, "pass"), (1.15, "fail")):
        steady = noisy(2, 0.01, c0=factor)

        def draw(name, side, number, steady=steady):
            return process(name, side, number, 3) if (number + ord(side)) % 11 == 0 else steady(name, side, number)

        assert simulate(draw, cases=1)[0] == expected


def test_a_case_that_is_too_noisy_is_inconclusive():
    assert simulate(noisy(1, 0.5), cases=2) == ("inconclusive", {"c0": LOOKS[-1], "c1": LOOKS[-1]})


def test_an_undecided_geomean_gets_more_pairs_of_every_case():
    config = load_config(write("nightbench.toml", '[gate]\nmax_slowdown = "20%"\nmax_geomean_slowdown = "2%"'))
    verdict, pairs = simulate(noisy(0, 0.01, c0=1.04, c1=1.04, c2=1.04), config=config)
    assert verdict == "fail"
    assert min(pairs.values()) > LOOKS[0]


def test_one_crash_needs_many_more_pairs_and_more_never_pass():
    def crashing(*numbers):
        return lambda name, side, n: process(name, side, n, status="crashed" if side == "B" and n in numbers else "ok")

    assert simulate(crashing(1), cases=1) == ("pass", {"c0": 28})
    assert simulate(crashing(1, 12), cases=1)[0] == "inconclusive"
    assert simulate(crashing(*range(1, 64, 3)), cases=1)[0] == "fail"


def test_crashes_that_both_sides_share_neither_fail_a_case_nor_hide_its_slowdown():
    for factor, expected in ((1, "pass"), (2, "fail")):
        steady = noisy(0, 0.005, c0=factor)

        def draw(name, side, number, steady=steady):
            flaky = name == "c0" and number in (1, 2)
            return process(name, side, number, status="crashed") if flaky else steady(name, side, number)

        assert simulate(draw, cases=2)[0] == expected


def test_no_number_of_good_pairs_makes_up_for_a_wrong_output():
    results = [process("c", side, number) for side in "AB" for number in range(40)]
    assert answer(judged([*results, process("c", None, 0, status="incorrect")]).checks) == "fail"


def test_a_release_that_dropped_to_the_cpu_does_not_stand_for_the_gpu():
    results = [process("c", side, number) for side in "AB" for number in range(4)]
    released = replace(process("c", None, 0), device="cuda", hardware="H100")
    [check] = judged(results, expected=[released]).checks
    assert (check.state, check.reason) == ("missing", "the baseline measured it on H100, and this release on the CPU")


def test_a_case_is_missing_until_the_baseline_is_known_not_to_have_it():
    others = [process("other", side, number) for side in "AB" for number in range(4)]
    skipped = process("c", None, 0, status="skipped")
    assert answer(judged([*others, skipped]).checks) == "inconclusive"
    assert answer(judged([*others, skipped, process("c", "A", 0)]).checks) == "inconclusive"
    neither = [*others, skipped, process("c", "A", 0, status="skipped")]
    assert answer(judged(neither).checks) == "pass"
    assert answer(judged(neither, expected=[process("c", None, 0)]).checks) == "inconclusive"


STATUSES = st.lists(st.sampled_from(["ok", "ok", "crashed", "skipped"]), max_size=6)


@given(STATUSES, STATUSES, st.sampled_from(["ok", "crashed", "skipped"]))
@example([], [], "crashed")
def test_a_case_passes_only_if_it_was_compared_or_the_baseline_cannot_run_it(old, new, tracked):
    results = [process("other", side, number) for side in "AB" for number in range(4)]
    results.append(process("c", None, 0, status=tracked))
    for side, statuses in (("A", old), ("B", new)):
        results += [process("c", side, number, status=status) for number, status in enumerate(statuses)]
    compared = sum(pair == ("ok", "ok") for pair in zip(old, new, strict=False)) >= 3
    assert compared or "skipped" in old or old.count("crashed") > 1 or answer(judged(results).checks) != "pass"
