"""Messages as Slack's blocks, within its limits.

Everything is sent as rich text, in which Slack parses no markup: only an Owner can become a mention.
"""

import html
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nightbench.analysis.findings import Finding
from nightbench.redaction import redact
from nightbench.report.text import printable

# Slack documents 50 blocks and 150 characters in a header. It also refuses blocks that total about 12,000 characters.
MOST_CHARACTERS = 11_000
_MOST_BLOCKS = 48
_LONGEST_HEADER = 150
_LONGEST_SPAN = 400
_LONGEST_TEXT = 3_900  # a longer `text` is split into several messages

# For programs that relay a message and parse it again.
_MENTION = re.compile(r"<(?=[!@#]|\w+:)|@(?=here|channel|everyone)")
_OWNER_ID = re.compile(r"<?(?:@|!subteam\^)?(?P<id>[UWS](?=[A-Z]*\d)[A-Z0-9]{6,20})(?:\|[^>]*)?>?")

Block = dict[str, Any]


class Bold(str):
    pass


class Code(str):
    pass


class Owner(str):
    """A member's or a user group's id, which is mentioned. Anything else is shown as it is."""

    @property
    def id(self) -> str | None:
        match = _OWNER_ID.fullmatch(self)
        return match["id"] if match else None


class Link(NamedTuple):
    text: str
    url: str


Line = Sequence[str | Link]
Paragraph = Sequence[Line]


@dataclass(frozen=True, kw_only=True)
class Message:
    title: str
    paragraphs: Sequence[Paragraph] = ()
    channel: str | None = None  # None is the default channel
    thread: str | None = None  # the `ts` of the message that this one replies to
    items: Sequence[str] = ()  # what it announces, as the store remembers it
    charted: Sequence[Finding] = ()

    def payload(self) -> Block:
        header = {"type": "header", "text": {"type": "plain_text", "text": caption(self.title)}}
        blocks = [_block(one) for one in fitting(self.paragraphs, MOST_CHARACTERS - 1000)]
        return _without_markup(self.title) | {"blocks": [header, *blocks]}

    def plain_payload(self) -> Block:
        """For a receiver that refuses the blocks."""
        return _without_markup(self.plain_text())

    def plain_text(self) -> str:
        def shown(span: str | Link) -> str:
            return f"{_safe(span.text)} ({span.url})" if isinstance(span, Link) else _safe(span)

        paragraphs = ("\n".join("".join(map(shown, line)) for line in one if line) for one in self.paragraphs)
        return "\n\n".join([caption(self.title), *paragraphs])


def fitting(paragraphs: Sequence[Paragraph], room: int) -> list[Paragraph]:
    """As many of the first paragraphs as take up this many characters of a message."""
    kept = []
    for paragraph in paragraphs[:_MOST_BLOCKS]:
        room -= len(json.dumps(_block(paragraph), ensure_ascii=False))
        if room < 0:
            break
        kept.append(paragraph)
    return kept


def caption(text: str) -> str:
    """For a header or a file's title."""
    return _safe(text, _LONGEST_HEADER)


def _without_markup(text: str) -> Block:
    escaped = html.escape(_MENTION.sub("\\g<0>\N{WORD JOINER}", redact(text)), quote=False)
    return {"text": _cut(escaped, _LONGEST_TEXT), "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


def _block(paragraph: Paragraph) -> Block:
    elements: list[Block] = []
    for line in filter(None, paragraph):
        for element in [_text("\n")] * bool(elements) + [_element(span) for span in line if span]:
            if elements and elements[-1].keys() == element.keys() == {"type", "text"}:
                elements[-1]["text"] += element["text"]
            else:
                elements.append(element)
    return {"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": elements}]}


def _element(span: str | Link) -> Block:
    if isinstance(span, Link):
        return {"type": "link", "text": _safe(span.text), "url": span.url}
    if isinstance(span, Owner) and span.id:
        kind = "usergroup" if span.id.startswith("S") else "user"
        return {"type": kind, f"{kind}_id": span.id}
    style = {Bold: {"bold": True}, Code: {"code": True}}.get(type(span))
    return _text(_safe(span)) | ({"style": style} if style else {})


def _text(text: str) -> Block:
    return {"type": "text", "text": text}


def _safe(text: str, longest: int = _LONGEST_SPAN) -> str:
    """On one line, without secrets, and mentioning nobody."""
    line = re.sub(r"\s+", " ", printable(redact(text)))
    return _cut(_MENTION.sub("\\g<0>\N{WORD JOINER}", line), longest)


def _cut(text: str, longest: int) -> str:
    """Lengths are in UTF-16 units, so that the limit holds however an emoji is counted."""
    units = text.encode("utf-16-le", "replace")
    return (
        units.decode("utf-16-le")
        if len(units) <= 2 * longest
        else f"{units[: 2 * longest - 2].decode('utf-16-le', 'ignore')}…"
    )
