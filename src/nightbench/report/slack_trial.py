"""A test of every channel, owner and permission that the configuration relies on."""

from nightbench.config.loading import Config
from nightbench.report.charts import bar_chart, theme
from nightbench.report.images import render_chart
from nightbench.report.site_links import page_url
from nightbench.report.slack_blocks import Line, Link, Message, Owner
from nightbench.report.slack_client import Slack, SlackError, webhook_variable


def try_channels(config: Config) -> list[tuple[str, str | None]]:
    """Each thing that was tried, with its problem if it has one."""
    slack = Slack(config.slack)
    slack.check()
    uses = [
        (None, "findings"),
        (config.slack.trouble_channel, "pipeline trouble"),
        (config.slack.release_channel, "releases"),
    ]
    uses += [(suite.channel, f"findings of {name}") for name, suite in config.suites.items() if suite.channel]
    channels: dict[str | None, list[str]] = {}
    outcomes: list[tuple[str, str | None]] = []
    for channel, use in uses:
        channels.setdefault(slack.route(channel), []).append(use)
        if channel and slack.lacks_webhook(channel):
            outcomes.append((channel, f"{webhook_variable(channel)} is not set, so the default channel gets {use}."))
    for name, suite in config.suites.items():
        if suite.owner and not Owner(suite.owner).id:
            fix = "Give a member's id, such as U012AB3CD, or a user group's, such as S012AB3CD."
            outcomes.append((f"suites.{name}.owner", f"'{suite.owner}' is shown, but notifies nobody. {fix}"))
    url = page_url(config, "today")
    link: Line = (
        [Link("Open the dashboard", url)] if url else ["Set `url` under [report] to get links to the dashboard."]
    )
    for channel, own in channels.items():
        lines: list[Line] = [[f"This channel gets: {', '.join(own)}."], link]
        outcomes.append(
            (
                channel or "the default channel",
                _try(slack, Message(title="nightbench: test", paragraphs=[lines], channel=channel)),
            )
        )
    return outcomes


def _try(slack: Slack, message: Message) -> str | None:
    try:
        if place := slack.post(message):
            chart = bar_chart() | {"datasets": {"points": [{"name": "test", "value": 1}]}, "config": theme("light")}
            slack.upload(place, "test.png", "A test picture", render_chart(chart, "png"))
    except SlackError as error:
        return str(error)
    return None
