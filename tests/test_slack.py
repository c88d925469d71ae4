"""The real slack_sdk clients, against a local server."""

import json
import logging
import socket
import threading
from dataclasses import replace
from datetime import timedelta

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from nightbench.analysis.findings import Cause, Culprit, Decision, OperatorGrowth, PackageChange
from nightbench.errors import InputError
from nightbench.records import Case, Note, Run, now
from nightbench.report import slack_client
from nightbench.report.notifying import send_pending
from nightbench.report.slack_blocks import Bold, Code, Message, Owner
from nightbench.report.slack_picture import finding_chart
from nightbench.runner.troubles import Trouble, record_troubles
from nightbench.store.findings import record_cause, record_decision, recovery_notes
from nightbench.store.releases import record_verdict
from report_support import MATMUL, a_finding, a_verdict, add_night, configured, failed, measured, noisy, raise_findings
from slack_server import TOKEN, WEBHOOK_SECRET, Received, SlackServer, broken_limit
from support import ROOT, nightbench

HOSTILE = "<!channel> <@U0123456> @here <https://evil.example|click> *bold* `x` &amp; \x1b[31m"
CULPRIT = Cause(culprits=(Culprit(commit="c" * 40, subject="Pad the mask"),))
KERNEL = Case("kernels", "rope")
SUITES = """
[suites.attention]
command = "true"
owner = "U012AB3CD"
[suites.kernels]
command = "true"
owner = "S012AB3CD"
channel = "#kernels"
"""


class Team:
    """A store and its configuration, with the stand-in as their Slack."""

    def __init__(self, slack, store, monkeypatch):
        self.slack, self.store, self.monkeypatch = slack, store, monkeypatch
        self.messages = slack.messages
        self.configure()

    def configure(self, settings="", rest="", charts=0):
        own = f'[slack]\napi_url = "{self.slack.api_url}"\ncharts = {charts}\n{settings}\n'
        self.config = configured(f'{own}[report]\nurl = "https://perf.example/site"\n{rest}')

    def use(self, way):
        names = {"SLACK_BOT_TOKEN": TOKEN, "NIGHTBENCH_SLACK_CHANNEL": "#perf"}
        for name, value in (names if way == "bot" else {"SLACK_WEBHOOK_URL": self.slack.webhook()}).items():
            self.monkeypatch.setenv(name, value)
        return self

    def send(self):
        """The messages that this call adds."""
        before = len(self.messages)
        send_pending(self.config, self.store)
        return self.messages[before:]

    def recover(self, finding):
        self.store.add(None, *recovery_notes(finding.id, [replace(c, recovered_at=now()) for c in finding.changes]))


@pytest.fixture
def bare(store, monkeypatch):
    monkeypatch.setattr(slack_client, "PACE", 0)
    monkeypatch.setattr(slack_client, "BACKOFF", (0.01, 0.01))
    with SlackServer() as slack:
        yield Team(slack, store, monkeypatch)
    assert slack.violations == []


@pytest.fixture(params=["webhook", "bot"])
def team(request, bare):
    return bare.use(request.param)


@pytest.fixture
def bot(bare):
    return bare.use("bot")


def test_a_night_with_news_sends_one_message_that_says_it_all(team):
    cause = Cause(good_commit="a" * 40, bad_commit="b" * 40, packages=(PackageChange("torch", "2.9", "2.10"),))
    broken = a_finding("f2", KERNEL, kind="broken", reason="RuntimeError: boom", confirmed=False)
    raise_findings(team.store, a_finding(cause=cause), broken)
    [message] = team.send()
    for part in (
        "1 new failure, 1 regression",
        "attention/matmul[size=256] latency",
        "10.0 ms → 12.5 ms (+25.0%)",
        "NVIDIA H100",
        "Confirmed by measuring both versions again: +25.0% (+23.0% to +27.0%)",
        "aaaaaaaaaa..bbbbbbbbbb",
        "torch 2.9 → 2.10",
        "RuntimeError: boom",
        "Unconfirmed",
    ):
        assert part in message.text
    assert "https://perf.example/site/index.html#/finding/f1" in message.links
    assert team.send() == []


def test_a_quiet_night_sends_nothing_unless_a_digest_is_asked_for(bot):
    add_night(bot.store, 0, [measured(MATMUL, 0.01)], missing=[KERNEL])
    assert bot.send() == []
    bot.configure('digest = "daily"')
    [digest] = bot.send()
    assert "1 measured, 1 missing" in digest.text
    assert "Incomplete: kernels" in digest.text
    assert bot.send() == []
    add_night(bot.store, -1, [measured(MATMUL, 0.0125)])
    raise_findings(bot.store, a_finding())
    [both] = bot.send()
    assert "Regression" in both.text
    assert "1 open finding" in both.text


def test_a_weekly_digest_comes_once_a_week(bot):
    bot.configure('digest = "weekly"')
    sent = []
    for days_ago in (0, -0.0000001, -7):
        add_night(bot.store, days_ago, [measured(MATMUL, 0.01)])
        sent.append(len(bot.send()))
    assert sent == [1, 0, 1]


def test_without_credentials_nothing_is_sent_or_recorded(bare):
    raise_findings(bare.store, a_finding())
    assert bare.send() == []
    assert len(bare.use("webhook").send()) == 1


def test_turning_slack_on_does_not_replay_the_history(bot):
    old = [
        a_finding(f"old{n}", days_ago=30 + n, kind=kind) for n, kind in enumerate(["regression", "improvement"] * 20)
    ]
    raise_findings(bot.store, *old, a_finding("open", days_ago=100))
    for finding in old[::2][:2]:
        record_decision(bot.store, finding, Decision(action="accept", by="me", at=now(), reason="fine"))
    bot.store.add(
        None, *(n for f in old[4::2] for n in recovery_notes(f.id, [replace(f.changes[0], recovered_at=now())]))
    )
    record_verdict(bot.store, a_verdict(days_ago=5))
    bot.store.add(None, replace(Trouble("t", "missed", "No night").note(), written_at=now() - timedelta(days=3)))
    [message] = bot.send()
    assert message.payload["text"] == "nightbench: 1 regression"
    assert bot.send() == []


def test_improvements_mention_nobody_and_can_be_turned_off(bot):
    raise_findings(bot.store, a_finding(kind="improvement", ratio=0.5, confirmed=False))
    bot.configure("improvements = false", SUITES)
    assert bot.send() == []
    bot.configure("", SUITES)
    [message] = bot.send()
    assert "1 improvement" in message.text
    assert message.mentions == []


def test_a_bot_puts_the_chart_the_cause_and_the_recovery_in_the_thread(bot):
    bot.configure(charts=3, rest='commit_url = "https://git.example/c/{commit}"')
    for days_ago, seconds in enumerate([0.0125, *noisy(0.01, 5)]):
        add_night(bot.store, days_ago, [measured(MATMUL, seconds)])
    finding = raise_findings(bot.store, a_finding())
    [first] = bot.send()
    [chart] = bot.slack.files
    assert (chart["content"][:4], chart["thread_ts"]) == (b"\x89PNG", first.ts)

    record_cause(bot.store, finding, replace(CULPRIT, operators=(OperatorGrowth("aten::pad", 0.001, 0.003),)))
    [cause] = bot.send()
    assert cause.thread == first.ts
    assert 'commit cccccccccc "Pad the mask"' in cause.text
    assert "aten::pad" in cause.text
    assert f"https://git.example/c/{'c' * 40}" in cause.links

    bot.recover(finding)
    [recovery] = bot.send()
    assert (recovery.thread, "Recovered" in recovery.text) == (first.ts, True)
    assert bot.send() == []


def test_the_picture_shows_the_series_its_failures_and_the_finding(store):
    for days_ago, seconds in enumerate([0.0125, None, 0.01]):
        add_night(store, days_ago, [measured(MATMUL, seconds) if seconds else failed(MATMUL), measured(KERNEL, 5)])
    with store.connect() as connection:
        datasets = finding_chart(connection, a_finding())["datasets"]
    assert [point["value"] for point in datasets["points"]] == pytest.approx([10, 12.5])
    assert [event["kind"] for event in datasets["events"]] == ["finding", "failure"]


def test_a_webhook_gets_follow_ups_in_the_next_message(bare):
    first, second = a_finding("f1"), a_finding("f2", KERNEL)
    raise_findings(bare.store, first, second)
    bare.use("webhook").send()
    record_cause(bare.store, first, CULPRIT)
    bare.recover(second)
    [message] = bare.send()
    assert (message.thread, message.payload["text"]) == (None, "nightbench: 1 bisect result, 1 recovery")


def test_a_cause_that_was_known_at_first_is_not_told_twice(bot):
    raise_findings(bot.store, a_finding(cause=CULPRIT))
    assert "Pad the mask" in bot.send()[0].text
    assert bot.send() == []


def test_each_kind_of_news_goes_to_its_channel_and_owner(team):
    team.configure('trouble_channel = "ops"\nrelease_channel = "#releases"', SUITES)
    for channel in ("ops", "kernels", "releases"):
        team.monkeypatch.setenv(f"SLACK_WEBHOOK_URL_{channel.upper()}", team.slack.webhook(channel))
    raise_findings(team.store, a_finding("f1", KERNEL), a_finding("f2", MATMUL, KERNEL))
    record_troubles(team.store, [Trouble("t", "no_worker", "No worker has the tag tpu.", "run-1", "kernels@tpu")])
    record_verdict(team.store, a_verdict())
    sent = {message.channel: message for message in team.send()}
    assert {name: message.mentions for name, message in sent.items()} == {
        "ops": ["S012AB3CD"],
        "releases": ["U012AB3CD"],
        "kernels": ["S012AB3CD"],
        "perf": ["U012AB3CD", "S012AB3CD"],
    }
    assert "pipeline trouble (no worker)" in sent["ops"].text
    assert "release v2.0 FAILED" in sent["releases"].text
    assert "limit 5%" in sent["releases"].text
    assert team.send() == []


def test_news_for_a_channel_that_cannot_be_reached_goes_to_the_default_one(team):
    team.configure("", SUITES.replace("#kernels", "#gone"))
    raise_findings(team.store, a_finding("f1", KERNEL))
    assert [message.channel for message in team.send()] == ["perf"]


def test_news_for_a_channel_that_only_admins_may_write_to_goes_to_the_default_one(bot):
    bot.configure("", SUITES)
    raise_findings(bot.store, a_finding("f1", KERNEL))
    bot.slack.fail("restricted_action_read_only_channel")
    assert [message.channel for message in bot.send()] == ["perf"]


def test_broken_cases_are_trouble_only_if_no_finding_tells_of_them(bot):
    other = Case("attention", "softmax")

    def night(days_ago, *results):
        run = add_night(bot.store, days_ago, results)
        record_troubles(bot.store, [Trouble(f"{run.id}:broken", "broken", "cases broke", run.id, "attention")])
        return ["cases broke" in message.text for message in bot.send()]

    finding = raise_findings(bot.store, a_finding(kind="incorrect", reason="incorrect", days_ago=5))
    assert night(4, failed(MATMUL), measured(other, 1)) == [False]
    assert night(3, failed(MATMUL), measured(other, 1)) == []
    assert night(2, failed(MATMUL), failed(other)) == [True]
    back = now() - timedelta(days=1)
    bot.store.add(None, *recovery_notes(finding.id, [replace(finding.changes[0], recovered_at=back)]))
    assert night(0, failed(MATMUL), measured(other, 1)) == [True, False]


def test_broken_cases_wait_for_their_run_to_be_judged(bot):
    run = Run.begin("nightly")
    bot.store.add(run, failed(MATMUL))
    record_troubles(bot.store, [Trouble("t", "broken", "cases broke", run.id, "attention")])
    assert bot.send() == []
    bot.store.add(run, Note("judged", run.id, {"rows": 1, "new": [], "grown": [], "recovered": [], "refuted": []}))
    assert len(bot.send()) == 1


def test_a_resumed_release_posts_its_new_verdict(bot):
    for verdict in ("inconclusive", "inconclusive", "pass"):
        record_verdict(bot.store, a_verdict(verdict))
        bot.send()
    assert [one.payload["text"].rpartition(" ")[2] for one in bot.messages] == ["inconclusive", "passed"]


def test_5000_findings_are_one_message_and_so_are_their_recoveries(team):
    team.configure("", SUITES)
    long = "x" * 5000
    cause = Cause(culprits=(Culprit(commit="c" * 40, subject="😀" * 500),) * 3)
    findings = [
        a_finding(f"f{n}", Case("attention", f"{n}{long[: 50 if n else None]}"), ratio=9 - n / 1000)
        for n in range(4999)
    ]
    findings[1] = replace(findings[1], cause=cause)
    findings.append(a_finding("least", MATMUL, KERNEL, ratio=1.03))
    raise_findings(team.store, *findings)
    [message] = team.send()
    assert "5,000 regressions" in message.text
    shown = sum("/finding/" in link for link in message.links)
    assert f"And {5000 - shown:,} more" in message.text
    assert "S012AB3CD" in message.mentions
    back = [
        note
        for one in findings
        for note in recovery_notes(one.id, [replace(c, recovered_at=now()) for c in one.changes])
    ]
    team.store.add(None, *back)
    [recovery] = team.send()
    assert "5,000 recoveries" in recovery.text
    assert team.send() == []


def test_users_text_mentions_nobody(team):
    cause = Cause(culprits=(Culprit(commit="c" * 40, subject=HOSTILE, author=HOSTILE),))
    raise_findings(team.store, a_finding("f1", Case("s", HOSTILE), kind="broken", reason=HOSTILE, cause=cause))
    record_troubles(team.store, [Trouble("t", "setup", HOSTILE)])
    record_verdict(team.store, a_verdict(label=HOSTILE, reason=HOSTILE))
    messages = team.send()
    assert len(messages) == 3
    for message in messages:
        assert message.mentions == []
        assert "*bold* `x` &amp;" in message.text
        assert not any("evil" in link for link in message.links)


@given(
    st.lists(
        st.text() | st.sampled_from([HOSTILE, "😀" * 4000, "<" * 4000, '"\\' * 2000, "\ud800"]), min_size=1, max_size=80
    )
)
def test_any_text_stays_within_the_limits(texts):
    message = Message(title=f"n{texts[0]}", paragraphs=[[[Bold("b"), text, Code(text)]] for text in texts])
    for payload in (message.payload(), message.plain_payload()):
        assert broken_limit(payload) is None
        assert Received("perf", "1", payload).mentions == []


@pytest.mark.parametrize(
    ("owner", "wanted"),
    [
        ("U012AB3CD", "U012AB3CD"),
        ("<@W012AB3CD>", "W012AB3CD"),
        ("<!subteam^S012AB3CD|@perf>", "S012AB3CD"),
        ("@sam", None),
        ("SECURITY", None),
        ("<!here>", None),
    ],
)
def test_only_an_id_is_a_mention(owner, wanted):
    assert Owner(owner).id == wanted


def test_a_429_is_waited_out(team):
    raise_findings(team.store, a_finding())
    team.slack.fail("429 1")
    assert len(team.send()) == 1  # the server counts an early request as a violation
    assert len(team.slack.requests) == 2


def test_a_long_429_leaves_the_messages_for_later(team):
    raise_findings(team.store, a_finding())
    record_verdict(team.store, a_verdict())
    team.slack.fail("429 3600")
    assert team.send() == []
    assert len(team.slack.requests) == 1


def test_messages_keep_their_distance(bot):
    bot.monkeypatch.setattr(slack_client, "PACE", 1.0)
    bot.slack.pace = 1.0
    raise_findings(bot.store, a_finding())
    record_verdict(bot.store, a_verdict())
    assert len(bot.send()) == 2


@pytest.mark.parametrize("faults", [("500", "503"), ("502", "internal_error")])
def test_a_passing_error_is_retried(team, faults):
    raise_findings(team.store, a_finding())
    team.slack.fail(*faults)
    assert len(team.send()) == 1


@pytest.mark.parametrize("faults", [("503",) * 3, ("invalid_auth",), ("not_in_channel",)])
def test_a_message_that_failed_goes_out_later_once(team, faults, capsys):
    raise_findings(team.store, a_finding())
    team.slack.fail(*faults)
    assert team.send() == []
    assert faults[0] in capsys.readouterr().err
    assert len(team.send()) == 1
    assert team.send() == []


def test_a_message_waits_while_nothing_listens(bare, capsys):
    raise_findings(bare.store, a_finding())
    record_verdict(bare.store, a_verdict())
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        bare.monkeypatch.setenv("SLACK_WEBHOOK_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}/services/x")
        assert bare.send() == []
    assert "Connection refused" in capsys.readouterr().err
    assert len(bare.use("webhook").send()) == 2


def test_a_retried_flow_does_not_repeat_a_message_whose_answer_was_lost(team):
    raise_findings(team.store, a_finding())
    team.slack.fail("drop after")
    assert len(team.send()) == 1
    assert team.send() == []


def test_a_message_that_was_lost_on_the_way_goes_out_with_the_next_night(team):
    raise_findings(team.store, a_finding())
    team.slack.fail("drop")
    assert team.send() == []
    add_night(team.store, 0, [measured(MATMUL, 0.0125)])
    [message] = team.send()
    assert "you may have seen some of this already" in message.text
    assert team.send() == []


def test_refused_blocks_are_sent_as_plain_text(team):
    raise_findings(team.store, a_finding("f1", Case("s", HOSTILE)))
    team.slack.fail("invalid_blocks")
    [message] = team.send()
    assert "blocks" not in message.payload
    assert "+25.0%" in message.text
    assert message.mentions == []


def test_a_failed_upload_is_retried_and_never_repeats_the_message(bot, capsys):
    bot.configure(charts=2)
    raise_findings(bot.store, a_finding("f1"), a_finding("f2", KERNEL))
    bot.slack.fail(None, None, "503", None, None, None, "missing_scope")
    assert len(bot.send()) == 1
    assert len(bot.slack.files) == 1
    assert "files:write" in capsys.readouterr().err
    assert bot.send() == []


def test_senders_at_the_same_time_post_once(bot):
    raise_findings(bot.store, a_finding())
    senders = [threading.Thread(target=bot.send) for _ in range(3)]
    for sender in senders:
        sender.start()
    for sender in senders:
        sender.join()
    assert len(bot.messages) == 1


def test_secrets_reach_no_log_record_or_message(team, capsys, caplog):
    caplog.set_level(logging.DEBUG)
    secret = TOKEN if slack_client.Slack(team.config.slack).has_bot else team.slack.webhook()
    raise_findings(team.store, a_finding(kind="broken", reason=f"KeyError: {secret}"))
    for faults in (("500",) * 3, ("invalid_token",), ("drop after",)):
        team.slack.fail(*faults)
        team.send()
    with team.store.connect() as connection:
        notes = connection.execute("FROM notes WHERE kind = 'slack'").fetchall()
    written = f"{capsys.readouterr()}{caplog.text}{notes}{team.messages}"
    assert "KeyError: ***" in written
    assert TOKEN not in written
    assert WEBHOOK_SECRET not in written


def test_preview_shows_the_message_and_leaves_it_waiting(bot):
    raise_findings(bot.store, a_finding())
    assert "10.0 ms → 12.5 ms" in nightbench("slack", "preview").stdout
    [previewed] = json.loads(nightbench("slack", "preview", "--format", "json").stdout)
    assert bot.slack.requests == []
    assert "Sent 1 message" in nightbench("slack", "send").stdout
    assert bot.messages[0].payload["blocks"] == previewed["blocks"]
    assert "Regression" in nightbench("slack", "preview", "--finding", "f1").stdout


def test_the_test_command_tries_every_channel_and_names_what_is_wrong(bare):
    assert "SLACK_WEBHOOK_URL" in nightbench("slack", "test", code=2).stderr
    bare.use("bot").configure('trouble_channel = "gone"', '[suites.a]\ncommand = "true"\nowner = "@sam"')
    report = nightbench("slack", "test", code=3).stdout
    assert "the default channel: sent" in report
    assert "#gone: Slack refused it: channel_not_found" in report
    assert "'@sam' is shown, but notifies nobody" in report
    assert (len(bare.messages), len(bare.slack.files)) == (1, 1)


@pytest.mark.parametrize("line", ['token = "xoxb-1234-secret"', 'channel = "https://hooks.example/1234-secret"'])
def test_a_secret_in_the_configuration_is_refused_and_not_repeated(line):
    with pytest.raises(InputError, match="SLACK_WEBHOOK_URL") as refusal:
        configured(f"[slack]\n{line}")
    assert "1234" not in str(refusal.value).rpartition("nightbench.toml")[2]


def test_the_manifest_asks_only_for_what_is_used():
    manifest = yaml.safe_load((ROOT / "deployments" / "slack-app-manifest.yml").read_text())
    assert manifest["oauth_config"]["scopes"] == {"bot": ["chat:write", "files:write"]}
