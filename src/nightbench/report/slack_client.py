"""Posts to Slack through slack_sdk, by bot token or by webhook.

The SDK's own retries are off. Its default sends again after a dropped connection, when the message may have arrived.
"""

import logging
import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.client import HTTPException, InvalidURL
from typing import Any, NamedTuple
from urllib.error import HTTPError, URLError

from slack_sdk import WebClient, WebhookClient
from slack_sdk.errors import SlackApiError, SlackRequestError

from nightbench.config.slack import SlackConfig
from nightbench.errors import InputError, NightbenchError
from nightbench.report.slack_blocks import Block, Message, caption

TOKEN, WEBHOOK, CHANNEL = "SLACK_BOT_TOKEN", "SLACK_WEBHOOK_URL", "NIGHTBENCH_SLACK_CHANNEL"
TIMEOUT = 15  # seconds for one request
PACE = 1.0  # Slack allows about a message a second
BACKOFF = (1.0, 4.0)  # the waits before the second and third tries
PATIENCE = 120.0  # the most that one round of messages waits in all; what is left goes out later

_PASSING = ("internal_error", "fatal_error", "service_unavailable", "request_timeout", "ratelimited", "rate_limited")
_BAD_BLOCKS = ("invalid_blocks", "invalid_blocks_format", "msg_blocks_too_long", "msg_too_long", "invalid_payload")
_FIXES = {
    "channel_not_found": "Check the channel's name, and invite the app to a private one.",
    "not_in_channel": "Invite the app to the channel: /invite @nightbench.",
    "missing_scope": "The app needs the scopes chat:write and files:write.",
    **dict.fromkeys(("is_archived", "channel_is_archived"), "Name a channel that is not archived."),
    **dict.fromkeys(("invalid_auth", "not_authed", "token_revoked", "account_inactive"), f"Check {TOKEN}."),
    "token_expired": "nightbench cannot renew a token. Use an app without token rotation.",
    "not_allowed_token_type": f"{TOKEN} is the bot's token, which starts with xoxb-.",
    **dict.fromkeys(("invalid_token", "no_service", "no_team", "no_active_hooks"), "Check the webhook's URL."),
}

# The SDK's debug lines hold upload URLs and whole responses. This logger has no parent, so they go nowhere.
_SILENT = logging.Logger("slack_sdk", logging.CRITICAL + 1)


class SlackError(NightbenchError):
    """Something was not delivered. The text never holds a token or a URL."""


class Refused(SlackError):
    """Slack will not take this request until someone changes something."""

    def __init__(self, code: str) -> None:
        super().__init__(f"Slack refused it: {code}. {_FIXES.get(code, '')}".strip())
        self.code = code


class Unavailable(SlackError):
    """The request did not get through, and a later one may."""

    def __init__(self, why: str, retry_after: float | None = None) -> None:
        super().__init__(f"Slack is unavailable: {why}.")
        self.retry_after = retry_after


class Unanswered(SlackError):
    """The request was sent and no answer came, so it may have arrived."""


class Posted(NamedTuple):
    """A message's place. A webhook does not tell it."""

    channel: str
    ts: str


class Slack:
    """One round of messages. With both kinds of credentials the bot token is used, since it can do more."""

    def __init__(self, settings: SlackConfig) -> None:
        self._channel = _variable(CHANNEL) or settings.channel
        self._bot = None
        if (token := _variable(TOKEN)) and self._channel:
            address = f"{settings.api_url.rstrip('/')}/"
            self._bot = WebClient(token, base_url=address, timeout=TIMEOUT, retry_handlers=[], logger=_SILENT)
        self._patience = PATIENCE
        self._next_post = 0.0

    @property
    def has_bot(self) -> bool:
        return self._bot is not None

    def check(self) -> None:
        """Raise unless the credentials are whole."""
        if self._bot or _variable(WEBHOOK):
            return
        if _variable(TOKEN):
            raise InputError(f"{TOKEN} needs a channel. Set {CHANNEL}, or `channel` under [slack].")
        raise InputError(f"Slack is not set up. Set {WEBHOOK}, or {TOKEN} and {CHANNEL}.")

    def route(self, channel: str | None) -> str | None:
        """Where a message for this channel goes. None is the default channel."""
        if not channel or self._is_default(channel) or self.lacks_webhook(channel):
            return None
        return f"#{channel.lstrip('#')}"

    def lacks_webhook(self, channel: str) -> bool:
        by_webhook = not self._bot and bool(_variable(WEBHOOK))
        return by_webhook and not self._is_default(channel) and not _variable(webhook_variable(channel))

    def _is_default(self, channel: str) -> bool:
        return channel.lstrip("#") == (self._channel or "").lstrip("#")

    def post(self, message: Message) -> Posted | None:
        try:
            return self._retrying(lambda: self._post(message, message.payload()))
        except Refused as refusal:
            if refusal.code not in _BAD_BLOCKS:
                raise
        return self._retrying(lambda: self._post(message, message.plain_payload()))

    def upload(self, under: Posted, name: str, title: str, picture: bytes) -> None:
        """Put a picture in a message's thread."""
        if bot := self._bot:
            place: dict[str, Any] = {"channel": under.channel, "thread_ts": under.ts}
            described: dict[str, Any] = {"filename": name, "title": caption(title), "alt_txt": caption(title)}
            self._retrying(lambda: bot.files_upload_v2(file=picture, **place | described))

    def _post(self, message: Message, payload: Block) -> Posted | None:
        if self._bot:
            channel = re.sub(r"^#(?=[CGDU][A-Z0-9]{6,}$)", "", message.channel or self._channel or "")
            answer = self._bot.chat_postMessage(channel=channel, thread_ts=message.thread, **payload)
            return Posted(answer["channel"], answer["ts"]) if answer["channel"] and answer["ts"] else None
        address = _variable(webhook_variable(message.channel) if message.channel else WEBHOOK)
        response = WebhookClient(address, timeout=TIMEOUT, retry_handlers=[], logger=_SILENT).send_dict(payload)
        if response.status_code != 200:
            raise _failure(response.status_code, response.headers, response.body)
        # An address that is no webhook is redirected to a web page, with status 200.
        if response.body.lstrip().startswith("<"):
            raise Refused("no_service")
        return None

    def _retrying[T](self, request: Callable[[], T]) -> T:
        backoff = iter(BACKOFF)
        while True:
            time.sleep(max(self._next_post - time.monotonic(), 0))
            started = time.monotonic()
            try:
                return _translated(request, "invalid_auth" if self._bot else "no_service")
            except Unavailable as error:
                wait = next(backoff, None) if error.retry_after is None else error.retry_after
                self._patience -= time.monotonic() - started + (wait or 0)
                if wait is None or self._patience < 0:
                    raise
                time.sleep(wait)
            finally:
                self._next_post = time.monotonic() + PACE


def has_credentials() -> bool:
    return bool(_variable(TOKEN) or _variable(WEBHOOK))


def webhook_variable(channel: str) -> str:
    """A webhook posts to one channel, so `#perf-gpu` has its own in SLACK_WEBHOOK_URL_PERF_GPU."""
    return f"{WEBHOOK}_{re.sub(r'[^A-Z0-9]', '_', channel.lstrip('#').upper())}"


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _translated[T](request: Callable[[], T], if_malformed: str) -> T:
    """The SDK's errors quote URLs and headers, so only their kind is passed on."""
    try:
        return request()
    except SlackApiError as error:
        response = error.response
        raise _failure(response.status_code, response.headers, str(response.get("error"))) from None
    except HTTPError as error:  # from the middle step of an upload
        raise _failure(error.code, dict(error.headers), "") from None
    except URLError as error:  # urllib wraps only what goes wrong before the request is out
        raise Unavailable(getattr(error.reason, "strerror", None) or "no connection") from None
    except SlackRequestError, InvalidURL, ValueError:
        raise Refused(if_malformed) from None
    except (OSError, HTTPException) as error:
        raise Unanswered(f"Slack did not answer ({type(error).__name__}), so it may have arrived.") from None


def _failure(status: int, headers: Mapping[str, Any], code: str) -> SlackError:
    if status == 429:
        wait = BACKOFF[-1]
        with suppress(KeyError, ValueError):
            wait = max(int({name.lower(): value for name, value in headers.items()}["retry-after"]), 1)
        return Unavailable(f"it asks for a pause of {wait:.0f} s", wait)
    if status >= 500:
        return Unavailable(f"HTTP {status}")
    if code in _PASSING:
        return Unavailable(code)
    return Refused(code if re.fullmatch(r"[a-z_]{3,60}", code) else f"HTTP {status}")
