import sys
from typing import Annotated, Literal

import typer

from nightbench.cli.options import JUDGE
from nightbench.errors import NightbenchError
from nightbench.report.tables import print_json
from nightbench.report.text import counted, printable
lazy from nightbench.config.loading import load_config
lazy from nightbench.report.notifying import deliver
lazy from nightbench.report.slack_client import Slack
lazy from nightbench.report.slack_messages import Composer
lazy from nightbench.report.slack_news import Item, News, gather
lazy from nightbench.report.slack_trial import try_channels
lazy from nightbench.store import Store
lazy from nightbench.store.findings import find, load_findings
lazy from nightbench.store.messages import Ledger

commands = typer.Typer()
slack = typer.Typer(no_args_is_help=True, help="Preview, test and send Slack messages.")
commands.add_typer(slack, name="slack", rich_help_panel=JUDGE)


@slack.command()
def preview(
    finding: Annotated[str | None, typer.Option(metavar="ID", help="This finding, even if it was announced.")] = None,
    output_format: Annotated[
        Literal["text", "json"], typer.Option("--format", case_sensitive=False, help="As it reads, or as it is sent.")
    ] = "text",
) -> None:
    """Show the messages that are waiting. Nothing is sent or recorded, and no credentials are needed."""
    config = load_config()
    store, client = Store(config.store), Slack(config.slack)
    if finding:
        news = News(Ledger(), findings=[Item(find(load_findings(store), finding), [])])
    else:
        news = gather(store, config.slack, insist=True)
    messages = Composer(config, client.route, client.has_bot).messages(news)
    if output_format == "json":
        print_json([{"channel": one.channel, "thread_ts": one.thread} | one.payload() for one in messages])
        return
    for one in messages:
        where = f"a thread in {one.channel}" if one.thread else one.channel or "the default channel"
        charts = f", with {counted(len(one.charted), 'chart')}" if one.charted else ""
        print(printable(f"--- To {where}{charts}\n{one.plain_text()}\n"))
    if not messages:
        print("There is nothing new to send.", file=sys.stderr)


@slack.command()
def send() -> None:
    """Send the messages that are waiting, as each flow does at its end."""
    config = load_config()
    delivery = deliver(config, Store(config.store), insist=True)
    for problem in delivery.problems:
        print(printable(f"warning: {problem}"), file=sys.stderr)
    if delivery.unsent:
        raise NightbenchError(f"{delivery.unsent} of {counted(delivery.sent + delivery.unsent, 'message')} not sent.")
    print(f"Sent {counted(delivery.sent, 'message')}." if delivery.sent else "There is nothing new to send.")


@slack.command()
def test() -> None:
    """Send a test message to each configured channel, with a picture if there is a bot token."""
    outcomes = try_channels(load_config())
    for channel, problem in outcomes:
        print(printable(f"{channel}: {problem or 'sent'}"))
    if any(problem for _, problem in outcomes):
        raise NightbenchError("Slack is not fully set up.")
