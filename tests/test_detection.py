import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from histories import alerts, noisy, replayed
from nightbench.analysis.noise import level_and_noise, quantile

MIB = 2**20


def stepped(values, *steps):
    for at, ratio in steps:
        values[..., at:] *= ratio
    return values


def states(values, **options):
    return [(finding.kind, finding.state) for finding in replayed(values, **options).findings.values()]


def test_a_step_is_raised_once_on_its_third_night_with_its_size():
    values = stepped(noisy(80), (20, 1.1))
    assert alerts(values) == [("regression", 0, 20, 22)]
    (finding,) = replayed(values).findings.values()
    assert finding.changes[0].ratio == pytest.approx(1.1, abs=0.02)
    assert (finding.good_run, finding.bad_run, finding.state) == ("n019", "n020", "open")


@pytest.mark.parametrize("noise", [0.002, 0.01, 0.1])
def test_noise_alone_raises_under_half_a_point_in_a_thousand(noise):
    assert len(alerts(noisy(200, 60, noise=noise))) < 0.5 * 12


def test_outliers_of_one_or_two_nights_are_not_raised():
    values = noisy(60)
    values[[15, 30, 31]] *= 5
    values[[45, 46]] /= 5
    assert alerts(values) == []


def test_a_second_mode_is_usual_but_a_step_beyond_it_is_not():
    values = noisy(70) * np.random.default_rng(3).choice([1, 1.2], 70)
    assert alerts(values) == []
    assert alerts(stepped(values, (50, 1.6))) == [("regression", 0, 50, 52)]


def test_a_small_step_shows_through_noise_that_the_whole_run_shares():
    values = noisy(30, 50, noise=0.005) * noisy(50, noise=0.06, seed=1)
    values[7, 35:] *= 1.15
    assert [(kind, row, raised) for kind, row, _, raised in alerts(values)] == [("regression", 7, 37)]
    assert not [alert for alert in alerts(values[7]) if alert[3] <= 37]


def test_a_ragged_spell_on_a_bad_machine_is_waited_out_unless_it_lasts():
    slowdowns = np.repeat([1.14, 1.4], [42, 18])[:, None]
    values = noisy(60, 40, noise=0.03)
    spell, lasting = values.copy(), values.copy()
    spell[:, 25:28] *= slowdowns
    lasting[:, 25:] *= slowdowns
    assert len(alerts(spell)) <= 3  # of 60
    assert [raised for _, _, _, raised in alerts(lasting)].count(29) > 30


@pytest.mark.parametrize("others", [0, 200])
def test_one_change_that_moves_forty_series_is_one_finding(others):
    values = noisy(40 + others, 23)
    values[:40, 20:] *= 1.1
    (finding,) = replayed(values).findings.values()
    assert len(finding.changes) == 40


def test_changes_on_different_nights_are_different_findings():
    values = noisy(2, 30)
    values[0, 20:] *= 1.3
    values[1, 21:] *= 1.3
    assert len(replayed(values).findings) == 2


def test_a_step_does_not_hide_the_next():
    assert alerts(stepped(noisy(40), (20, 2), (24, 1.1))) == [("regression", 0, 20, 22), ("regression", 0, 24, 26)]


def test_gaps_are_skipped():
    values = stepped(noisy(200), (150, 1.2))
    values[np.arange(200) % 7 != 0] = np.nan
    assert alerts(values) == [("regression", 0, 154, 168)]


def test_a_short_history_needs_a_large_step():
    assert alerts(stepped(noisy(7), (4, 1.5))) == [("regression", 0, 4, 6)]
    assert alerts(stepped(noisy(7), (4, 1.04))) == []


def test_less_throughput_is_a_regression_and_more_an_improvement():
    found = alerts(stepped(noisy(60), (20, 1.3), (40, 0.9)), better="higher")
    assert [alert[:3] for alert in found] == [("improvement", 0, 20), ("regression", 0, 40)]


@pytest.mark.parametrize(("before", "after"), [(0, 1), (100, 103), (-5, -4)])
def test_exact_series_zero_and_negative_values(before, after):
    assert alerts([before] * 20 + [after] * 5) == [("regression", 0, 20, 22)]


def test_changes_below_the_setting_and_ignored_metrics_are_not_raised():
    values = stepped(np.ones(40), (20, 1.08))
    assert alerts(values, settings={"min_change": "10%"}) == []
    assert alerts(values, settings={"ignore_metrics": "lat*"}) == []
    assert alerts(stepped(np.ones(40), (20, 1.015))) == []


def test_tiny_absolute_changes_count_only_where_they_are_exact():
    memory = [0] * 20 + [2 * MIB] * 10
    assert alerts(memory, metric="peak_memory", device="cpu") == []
    assert len(alerts(memory, metric="peak_memory", device="cuda")) == 1
    assert len(alerts([0] * 20 + [50 * MIB] * 10, metric="peak_memory", device="cpu")) == 1
    assert alerts(stepped(noisy(30) * 1e-4, (20, 5)), metric="compile_time") == []
    assert len(alerts(stepped(noisy(30) * 20, (20, 1.2)), metric="compile_time")) == 1


@pytest.mark.parametrize("start", [0, 25])
def test_half_a_percent_a_night_is_raised_before_ten_percent(start):
    values = noisy(40, start + 20)
    values[:20] *= 1.005 ** np.maximum(0, np.arange(start + 20) - start)  # 9.9% on the last night
    assert {row for _, row, _, _ in alerts(values)} == set(range(20))


def test_a_drift_that_goes_on_stays_one_finding_and_keeps_its_anchor():
    (finding,) = replayed(noisy(200, noise=0.004) * 1.002 ** np.arange(200)).findings.values()
    assert (finding.kind, finding.good_run) == ("drift", "n000")
    assert finding.changes[0].ratio > 1.4


def test_a_step_on_top_of_a_drift_is_raised():
    values = stepped(noisy(60, noise=0.004) * 1.003 ** np.arange(60), (45, 1.3))
    assert [alert[0] for alert in alerts(values)] == ["drift", "regression"]


def test_a_fix_is_a_recovery_and_the_same_regression_can_return():
    values = stepped(noisy(60), (20, 1.3), (26, 1 / 1.3), (40, 1.3))
    assert states(values) == [("regression", "recovered"), ("regression", "open")]


def test_half_a_fix_leaves_it_open():
    assert states(stepped(noisy(60), (20, 2), (30, 0.6))) == [("regression", "open"), ("improvement", "accepted")]


def test_a_fix_that_goes_further_is_also_an_improvement():
    assert states(stepped(noisy(60), (20, 1.2), (30, 0.5))) == [
        ("regression", "recovered"),
        ("improvement", "accepted"),
    ]


def test_a_lucky_spell_ending_is_no_regression_unless_it_ends_worse():
    assert states(stepped(noisy(50), (20, 0.7), (25, 1 / 0.7))) == [("improvement", "recovered")]
    assert states(stepped(noisy(50), (20, 0.7), (25, 2)))[-1] == ("regression", "open")


@settings(max_examples=25)
@given(
    arrays(float, (6, 24), elements=st.sampled_from([np.nan, 0, -1, 1, 1.05, 2, 1e12, 1e-12]), fill=st.just(1.0)),
    st.integers(1, 23),
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_later_nights_never_change_earlier_alerts(values, cut):
    assert alerts(values[:, :cut]) == [alert for alert in alerts(values) if alert[3] < cut]


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=20), st.floats(0, 1))
def test_quantile_agrees_with_numpy(values, share):
    assert quantile(np.array([np.nan, *values]), share) == pytest.approx(np.quantile(values, share), abs=1e-6)


def test_level_and_noise_ignore_a_step_and_an_outlier():
    values = stepped(noisy(60) * 10, (30, 2))
    values[-1] = 500
    level, noise = level_and_noise(values)
    assert level == pytest.approx(20, rel=0.02)
    assert 0.08 < noise < 0.25
    assert np.isnan(level_and_noise([1, 2]).noise)


def test_reserved_memory_is_judged_on_a_gpu_only():
    grown = [1e9] * 10 + [2e9] * 3
    assert alerts(grown, metric="peak_reserved_memory", device="cuda")
    assert not alerts(grown, metric="peak_reserved_memory", device="cpu")
