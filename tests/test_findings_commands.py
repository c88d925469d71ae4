import json

import pytest

from histories import night, noisy, store_night, store_nights
from nightbench.config.loading import load_config
from nightbench.experiments.judging import judge_run
from support import SHARED, nightbench, write


def printed(*arguments):
    return json.loads(nightbench(*arguments, "--format", "json").stdout)


@pytest.fixture
def finding(store):
    return judge_run(load_config(), store, store_nights(store, [*noisy(8), 1.5, 1.5, 1.5])).new[0]


def test_every_decision_is_kept(finding):
    assert "Regression: suite/a latency: 1.00 s → 1.50 s" in nightbench("findings", "show", finding.id[:4]).stdout
    nightbench("findings", "mute", finding.id, "--until", "2w", "--reason", "fix is coming", "--by", "ops")
    assert "muted until" in nightbench("findings").stdout
    nightbench("findings", "accept", finding.id, "-m", "safer kernel")
    assert printed("findings") == []
    (shown,) = json.loads(nightbench("findings", "--format", "json", "list", "--all").stdout)
    assert shown["state"] == "accepted"
    assert [(one["action"], one["reason"]) for one in shown["decisions"]] == [
        ("mute", "fix is coming"),
        ("accept", "safer kernel"),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mute", "ID", "--until", "2020-01-01", "-m", "x"], "later day"),
        (["mute", "ID", "--until", "03/04/2031", "-m", "x"], "not a date"),
        (["accept", "ID", "-m", " "], "--reason"),
        (["accept", "ID", "zzz", "-m", "x"], "no finding 'zzz'"),
    ],
)
def test_a_bad_decision_is_refused_whole(finding, tmp_path, arguments, message):
    stored = list(tmp_path.rglob("*.parquet"))
    assert message in nightbench("findings", *(finding.id if a == "ID" else a for a in arguments), code=2).stderr
    assert list(tmp_path.rglob("*.parquet")) == stored


def test_names_stay_text_in_markdown(store):
    store_night(store, night(0), {"<b>|@all": 1})
    (finding,) = judge_run(load_config(), store, store_night(store, night(1), {"<b>|@all": "oom"})).new
    page = nightbench("findings", "show", finding.id, "--format", "markdown").stdout
    assert "&lt;b>\\|" in page
    assert "@all" not in page


def test_backtest_of_a_file_has_the_documented_fields_and_writes_nothing(tmp_path):
    rows = [f"2026-01-{day:02},a/b [x],{100 if day < 20 else 80},tokens/s" for day in range(1, 26)]
    path = write("history.csv", "\n".join(["timestamp,benchmark,value,unit", *reversed(rows)]))
    (alert,) = printed("backtest", path)
    assert list(alert.items())[:5] == [
        ("benchmark", "a/b [x]"),
        ("direction", "regression"),
        ("changed_at", "2026-01-20T00:00:00+00:00"),
        ("raised_at", "2026-01-22T00:00:00+00:00"),
        ("ratio", 0.8),
    ]
    write("nightbench.toml", '[detect]\nmin_change = "30%"')
    assert printed("backtest", path) == []
    assert sorted(file.name for file in tmp_path.iterdir()) == ["history.csv", "nightbench.toml"]


def test_backtest_of_the_store_writes_nothing(store, tmp_path):
    assert "no runs yet" in nightbench("backtest", code=2).stderr
    store_nights(store, [*noisy(8), 1.5, 1.5, 1.5], branch="main")
    stored = list(tmp_path.rglob("*"))
    assert "regression" in nightbench("backtest").stdout
    assert "Did you mean 'main'" in nightbench("backtest", "--branch", "mian", code=2).stderr
    assert list(tmp_path.rglob("*")) == stored


@pytest.mark.skipif(not SHARED.exists(), reason="needs the real histories")
def test_a_real_history_gives_its_plain_steps_in_few_findings():
    found = printed("backtest", SHARED / "history/liger_h100.csv")
    assert any(a["benchmark"].startswith("fused_linear_cross_entropy/liger") and a["ratio"] > 2.5 for a in found)
    assert len({alert["finding"] for alert in found}) < 29
