"""Tells Slack what it has not been told yet.

The store is the outbox: whatever has no note of having been sent goes out with the next call, from any machine.
"""

import random
import secrets
import sys
import time
from dataclasses import dataclass, field, replace

from nightbench.config.loading import Config
from nightbench.redaction import redact
from nightbench.report.findings import series_name
from nightbench.report.slack_blocks import Message
from nightbench.report.slack_client import Posted, Refused, Slack, SlackError, Unanswered, has_credentials
from nightbench.report.slack_messages import Composer
from nightbench.report.slack_news import gather
from nightbench.report.text import printable
from nightbench.store import Store
from nightbench.store.messages import failed_note, read_ledger, sending_note, sent_note
lazy from nightbench.report.slack_picture import picture

_CLAIM_TRIES = 4


@dataclass
class Delivery:
    sent: int = 0
    unsent: int = 0
    problems: list[str] = field(default_factory=list)


def send_pending(config: Config, store: Store) -> None:
    """Send what is new. Without credentials there is nobody to tell. A problem is reported, and is not raised."""
    if not has_credentials():
        return
    try:
        problems = deliver(config, store).problems
    except Exception as error:  # the night's results are safe, and must not be failed for a message
        problems = [f"Nothing more was sent to Slack. {type(error).__name__}: {error}"]
    for problem in problems:
        print(printable(redact(f"warning: {problem}")), file=sys.stderr)


def deliver(config: Config, store: Store, *, insist: bool = False) -> Delivery:
    """With `insist`, also send at once what may or may not have arrived."""
    slack = Slack(config.slack)
    slack.check()
    delivery, posted = Delivery(), []
    waiting = _claimed(config, store, slack, insist)
    try:
        while waiting:
            key, message = waiting.pop(0)
            try:
                place = _post(slack, message, delivery)
            except SlackError as error:
                delivery.unsent += 1
                delivery.problems.append(f"'{message.title}' is kept for later. {error}")
                if not isinstance(error, Unanswered):
                    store.add(None, failed_note(key))
                if not isinstance(error, Refused):
                    return delivery
            else:
                store.add(None, sent_note(key, place))
                delivery.sent += 1
                posted += [(place, message)] if place and message.charted else []
    finally:
        delivery.unsent += len(waiting)
        store.add(None, *(failed_note(key) for key, _ in waiting))
    try:
        for place, message in posted:
            _attach_charts(slack, store, place, message)
    except SlackError as error:
        delivery.problems.append(f"A chart was left out. {error}")
    return delivery


def _claimed(config: Config, store: Store, slack: Slack, insist: bool) -> list[tuple[str, Message]]:
    """The pending messages by their tries' ids, once the store says that this process alone is sending them.

    Each sender writes its claim and then looks for others. Of two at once at least one sees the other, and gives way.
    """
    for _ in range(_CLAIM_TRIES):
        news = gather(store, config.slack, insist=insist)
        tries = {secrets.token_hex(8): one for one in Composer(config, slack.route, slack.has_bot).messages(news)}
        if not tries:
            return []
        store.add(None, *(sending_note(key, message.items) for key, message in tries.items()))
        with store.connect() as connection:
            claims = read_ledger(connection).tries
        taken = {item for key in claims.keys() - news.ledger.tries.keys() - tries.keys() for item in claims[key]}
        if all(taken.isdisjoint(message.items) for message in tries.values()):
            return list(tries.items())
        store.add(None, *map(failed_note, tries))
        time.sleep(random.uniform(0, 2))
    return []


def _post(slack: Slack, message: Message, delivery: Delivery) -> Posted | None:
    """News in the default channel is better than no news, for whichever of its many reasons Slack refuses another."""
    try:
        return slack.post(message)
    except Refused as refusal:
        if not message.channel:
            raise
        place = slack.post(replace(message, channel=None, thread=None))
        delivery.problems.append(f"A message for {message.channel} went to the default channel. {refusal}")
        return place


def _attach_charts(slack: Slack, store: Store, place: Posted, message: Message) -> None:
    with store.connect() as connection:
        for finding in message.charted:
            title = series_name(finding.changes[0].series)
            slack.upload(place, f"finding-{finding.id}.png", title, picture(connection, finding))
