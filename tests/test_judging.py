from datetime import timedelta

import numpy as np
import pytest

from histories import night, noisy, store_night, store_nights
from nightbench.analysis.findings import Cause, Culprit, Decision, Judgement, Outcome, PackageChange
from nightbench.config.loading import load_config
from nightbench.errors import InputError
from nightbench.experiments.backtest import replay, store_evidence
from nightbench.experiments.judging import judge_run
from nightbench.records import Case, Metric, Result, now
from nightbench.report.findings import cause_lines
from nightbench.store.findings import load_findings, record_cause, record_decision
from support import commit, git, write

CONFIRMED = Outcome("confirmed", 1.2, 1.18, 1.22)


@pytest.fixture
def judge(store):
    return lambda run_id, confirm=None: judge_run(load_config(), store, run_id, confirm)


def answering(outcome, asked=None):
    def confirm(suspects):
        if asked is not None:
            asked.extend(suspects)
        return dict.fromkeys(suspects, outcome)

    return confirm


def kinds(findings):
    return [finding.kind for finding in findings]


def files(store_folder):
    return sorted(store_folder.rglob("*.parquet"))


def test_a_confirmed_regression_is_raised_on_its_first_night_with_what_changed(store, judge, tmp_path):
    for number, value in enumerate(noisy(10)):
        store_night(store, night(number, commit="aaa"), {"a": value}, pins="numpy==1.0\ntorch==2.0")
    store_night(store, night(10, commit="bbb"), {"a": 1.2}, pins="numpy==1.0\ntorch==2.1")
    asked = []
    judgement = judge("n010", answering(CONFIRMED, asked))
    (suspect,), (finding,) = asked, judgement.new
    assert (suspect.good_run, suspect.after, suspect.certain) == ("n009", 1.2, False)
    assert (finding.kind, finding.confirmed, finding.changes[0].outcome) == ("regression", True, CONFIRMED)
    assert finding.cause == Cause(good_commit="aaa", bad_commit="bbb", packages=(PackageChange("torch", "2.0", "2.1"),))
    assert load_findings(store) == [finding]

    stored = files(tmp_path / ".nightbench")
    assert judge("n010", answering(CONFIRMED, asked)) == judgement
    assert (len(asked), files(tmp_path / ".nightbench")) == (1, stored)

    assert judge(store_nights(store, [1.2], 11), answering(CONFIRMED)) == Judgement()
    (recovered,) = judge(store_nights(store, [1.0], 12)).recovered
    assert (recovered.id, recovered.state) == (finding.id, "recovered")
    assert load_findings(store) == [recovered]


def test_the_second_night_ever_can_be_a_suspect(store, judge):
    assert kinds(judge(store_nights(store, [1, 1.2]), answering(CONFIRMED)).new) == ["regression"]


def test_suspects_come_most_important_first(store, judge):
    for number, value in enumerate(noisy(10)):
        store_night(store, night(number), dict.fromkeys("abcd", value))
    asked = []
    judge(store_night(store, night(10), {"a": 1.08, "b": 1.5, "c": "oom", "d": 1}), answering(None, asked))
    assert [suspect.series.benchmark for suspect in asked] == ["c", "b", "a"]


def test_without_an_outcome_the_detector_decides_and_says_so(store, judge):
    assert not judge(store_nights(store, [*noisy(10), 1.2]), answering(None)).new
    (finding,) = judge(store_nights(store, [1.2, 1.2], 11), answering(None)).new
    assert (finding.confirmed, finding.bad_run) == (False, "n010")


def test_what_was_refuted_is_not_raised_the_next_night_for_lack_of_time(store, judge):
    assert not judge(store_nights(store, [*noisy(10), 1.2, 1.2, 1.2]), answering(Outcome("refuted"))).new
    assert not judge(store_nights(store, [1.2], 13)).new


def test_a_slower_machine_blames_no_commit_even_for_series_that_were_not_measured_again(store, judge):
    for number, value in enumerate([*noisy(10), 1.2, 1.2, 1.2]):
        store_night(store, night(number, commit=f"c{number}"), {"a": value, "b": 2 * value})
    judge("n010", lambda suspects: {suspects[0]: Outcome("machine", 1.0)})
    judgement = judge("n012")
    (finding,) = judgement.grown
    assert not judgement.new
    assert (finding.kind, finding.harmful, finding.cause, len(finding.changes)) == ("machine", False, Cause(), 2)


def test_a_step_that_noise_has_misdated_is_not_confirmed_twice(store, judge):
    (finding,) = judge(store_nights(store, [1.45, 1.22, 1.14, 1.36, 1.18, 1.2, 1.68, 2.42]), answering(CONFIRMED)).new
    asked = []
    judge(store_nights(store, [2.76], 8), answering(None, asked))
    assert (finding.good_run, [suspect.good_run for suspect in asked]) == ("n005", ["n007"])


def test_a_return_amid_noise_is_a_recovery_and_no_improvement(store, judge):
    values = [1.44, 1.07, 1.55, 1.27, 1.33, 1.57, 1.18, 2.64, 3.37, 3.16, 1.51, 1.53, 1.48, 1.3, 1.2, 1.4]
    for number, value in enumerate(values):
        judge(store_nights(store, [value], number), answering(CONFIRMED) if number == 7 else None)
    assert [(one.kind, one.state) for one in load_findings(store)] == [("regression", "recovered")]


@pytest.mark.parametrize(
    ("outcome", "state"),
    [(Outcome("refuted", 1.0), "recovered"), (Outcome("confirmed", 1.1), "open"), (None, "open")],
)
def test_a_fix_that_history_cannot_vouch_for_is_measured_against_the_last_good_run(store, judge, outcome, state):
    judge(store_nights(store, [1, 3]), answering(Outcome("confirmed", 3)))
    asked = []
    assert not judge(store_nights(store, [1.1], 2), answering(outcome, asked)).new
    assert [suspect.good_run for suspect in asked] == ["n000"]
    assert [one.state for one in load_findings(store)] == [state]


@pytest.mark.parametrize(("outcome", "state"), [(CONFIRMED, "open"), (None, "recovered")])
def test_a_spell_of_fast_nights_does_not_end_a_regression_that_measuring_still_shows(store, judge, outcome, state):
    before = [1.0, 1.06, 0.95, 1.05, 0.94, 1.0, 1.07, 0.96, 1.02, 0.95]
    (finding,) = judge(store_nights(store, [*before, 1.25]), answering(CONFIRMED)).new
    judge(store_nights(store, before[:6], 11), answering(outcome))
    assert [(one.id, one.state) for one in load_findings(store)] == [(finding.id, state)]


def test_a_machine_cannot_have_changed_before_it_had_a_level(store, judge):
    assert not judge(store_nights(store, [1, 1, 1.5]), answering(Outcome("machine"))).new
    assert kinds(judge(store_nights(store, [1, 1, 3], 3), answering(Outcome("machine"))).new) == ["machine"]


def test_an_improvement_is_measured_again_too(store, judge):
    assert not judge(store_nights(store, [*noisy(10), 0.7, 0.7, 0.7]), answering(Outcome("refuted"))).new
    (finding,) = judge(store_nights(store, [0.7, 0.7], 13), answering(Outcome("confirmed", 0.7))).new
    assert (finding.kind, finding.confirmed) == ("improvement", True)


def test_a_recovery_names_the_revert(store, judge):
    write("nightbench.toml", 'project.repo = "repo"')
    good, culprit = (commit("repo", {"lib.py": code}) for code in ("fast = 1", "slow = 1"))
    store_nights(store, noisy(10), commit=good)
    (finding,) = judge(store_nights(store, [1.2], 10, commit=culprit), answering(CONFIRMED)).new
    record_cause(store, finding, Cause(culprits=(Culprit(commit=culprit),)))
    git("repo", "revert", "--no-edit", culprit)
    revert, later = git("repo", "rev-parse", "HEAD"), commit("repo", {})
    (recovered,) = judge(store_nights(store, [1], 11, commit=later)).recovered
    assert (recovered.cause.reverted_by, recovered.cause.recovered_commit) == (revert, later)
    assert cause_lines(load_findings(store)[0])[-1] == f"Reverted by commit {revert[:10]}."


def test_an_edited_benchmark_shows_as_an_edit(store, judge):
    store_nights(store, noisy(10))
    for number in (10, 11, 12):
        store_night(store, night(number), {"a": 2}, code="v2")
    assert kinds(judge("n012").new) == ["edited"]


def test_a_run_is_judged_against_its_own_branch_and_imports(store, judge):
    store_nights(store, noisy(10), origin="import")
    store_nights(store, [2] * 10, 10, branch="feature")
    assert not judge(store_nights(store, [1] * 3, 20, branch="main")).new
    assert [finding.branch for finding in judge("n012").new] == ["feature"]
    assert judge(store_nights(store, [1], 23, branch="main")) == Judgement()


def test_an_unfixed_regression_outlives_the_window_and_can_still_recover(store, judge):
    (finding,) = judge(store_nights(store, [*noisy(10), 1.3, 1.3, 1.3])).new
    assert judge(store_nights(store, noisy(70) * 1.3, 13)) == Judgement()
    assert load_findings(store)[0].state == "open"
    assert [one.id for one in judge(store_nights(store, [1, 1, 1], 83)).recovered] == [finding.id]


def test_the_anchor_outlives_the_window(store, judge):
    values = 1.0003 ** np.arange(130)
    assert not judge(store_nights(store, values[:10])).new
    (finding,) = judge(store_nights(store, values[10:], 10)).new
    assert (finding.kind, finding.good_run) == ("drift", "n000")


def test_drift_is_measured_from_the_last_release(store, judge):
    store_nights(store, [1] * 10, branch="main")
    store_night(store, night(10, "release", id="v1", branch="v1.0"), {"a": 5})  # an outlier must not be the anchor
    (finding,) = judge(store_nights(store, 1.002 ** np.arange(30), 11, branch="main")).new
    assert (finding.kind, finding.good_run) == ("drift", "v1")
    assert finding.changes[0].before == pytest.approx(1, abs=0.005)


def test_a_series_that_seldom_runs_is_followed_past_the_recent_runs(store, judge):
    for number in range(80):
        store_night(store, night(number), {"a": 1 if number < 70 else 1.5} if number < 8 or number > 76 else {"b": 1})
    assert "regression" in kinds(judge("n079").new)


def test_after_accepting_the_new_level_is_the_baseline(store, judge):
    (finding,) = judge(store_nights(store, [*noisy(10), 1.3, 1.3, 1.3])).new
    record_decision(store, finding, Decision(action="accept", by="me", at=now(), reason="worth it"))
    assert judge(store_nights(store, [1.3] * 10, 13)) == Judgement()
    judgement = judge(store_nights(store, [1, 1, 1], 23))
    assert (kinds(judgement.new), judgement.recovered) == (["improvement"], ())


def test_a_mute_ends_by_itself_and_hides_no_further_step(store, judge):
    (finding,) = judge(store_nights(store, [*noisy(10), 1.3, 1.3, 1.3])).new
    until = now() + timedelta(days=2)
    muted = record_decision(store, finding, Decision(action="mute", by="me", at=now(), reason="soon", until=until))
    assert (muted.state, muted.state_at(until)) == ("muted", "open")
    assert kinds(judge(store_nights(store, [2, 2, 2], 13)).new) == ["regression"]


def test_a_cause_is_added_to_what_was_known_and_stored_once(store, judge, tmp_path):
    (finding,) = judge(store_nights(store, [*noisy(10), 1.3, 1.3, 1.3], commit="abc")).new
    cause = Cause(culprits=(Culprit(commit="abc", subject="Slow", candidates=("abd",)),))
    explained = record_cause(store, finding, cause)
    stored = files(tmp_path / ".nightbench")
    record_cause(store, explained, cause)
    assert (explained.cause.good_commit, explained.cause.culprits) == ("abc", cause.culprits)
    assert (load_findings(store), files(tmp_path / ".nightbench")) == ([explained], stored)


def test_cases_that_break_turn_incorrect_or_vanish_are_raised_once_and_recover(store, judge):
    store_night(store, night(0), dict.fromkeys("abcdef", 1) | {"never": "failed"})
    bad = {"a": "oom", "b": "crashed", "c": "incorrect", "d": "skipped", "f": 1, "never": "failed"}
    new = judge(store_night(store, night(1), bad)).new
    named = {finding.kind: sorted(change.series.benchmark for change in finding.changes) for finding in new}
    assert named == {"incorrect": ["c"], "broken": ["a", "b"], "vanished": ["d", "e"]}
    assert new[0].changes[0].reason == "incorrect: it went wrong"
    assert judge(store_night(store, night(2), bad)) == Judgement()
    assert len(judge(store_night(store, night(3), dict.fromkeys("abcdef", 1))).recovered) == 3


def test_narrower_runs_and_pipeline_trouble_make_nothing_vanish(store, judge):
    store_night(store, night(0, profile="full"), dict.fromkeys("abc", 1))
    assert not judge(store_night(store, night(1), dict.fromkeys("ab", 1))).new
    assert not judge(store_night(store, night(2), {"c": 1}, pattern="c")).new
    assert not judge(store_night(store, night(3), {"a": 1, "(setup)": "failed"}, planned="ab")).new
    assert kinds(judge(store_night(store, night(4, profile="full"), dict.fromkeys("ab", 1))).new) == ["vanished"]


def test_a_flaky_case_must_fail_for_longer_than_it_has_before(store, judge):
    assert not judge(store_nights(store, [1, "timeout", 1, "timeout", 1, "timeout"])).new
    assert kinds(judge(store_nights(store, ["timeout"], 6)).new) == ["broken"]


def test_results_that_arrive_after_judging_are_judged_too(store, judge):
    store_night(store, night(0), {"a": 1, "b": 1})
    assert not judge(store_night(store, night(1), {"a": 1}, planned="ab")).new
    assert kinds(judge(store_night(store, night(1), {"b": "failed"}, planned="ab")).new) == ["broken"]


def test_night_by_night_gives_what_a_backtest_does(store, judge):
    values = noisy(3, 22, noise=0.003)
    values[0, 8:14] *= 1.4
    values[1] *= 1.006 ** np.arange(22)
    values[2, 10:] *= 0.7
    for number, column in enumerate(values.T):
        judge(store_night(store, night(number), dict(zip("abc", column, strict=True))))
    stored = {finding.id: finding for finding in load_findings(store)}
    assert stored == replay(store_evidence(store, None), load_config().detect).findings
    assert sorted(kinds(stored.values())) == ["drift", "improvement", "regression"]


def test_two_workers_measuring_one_series_give_one_point(store):
    run = night(0)
    store_night(store, run, {"a": 2})
    for worker, status, metrics in (("x", "ok", [Metric("latency", 1, "s")]), ("y", "skipped", [])):
        store.add(run, Result(case=Case("suite", "a"), hardware="box", status=status, metrics=metrics, worker=worker))
    history = store_evidence(store, None).history
    assert (history.values.tolist(), history.statuses.tolist()) == ([[1]], [[1]])


def test_an_unknown_run_is_named(judge):
    with pytest.raises(InputError, match="no tracked run 'nope'"):
        judge("nope")
