"""Prefect's web application, as `nightbench server` runs it.

SQLite refuses a transaction that has read and then wants to write, if another has written meanwhile. Every poll of a
worker is such a write. Prefect answers 503, and its clients then pause for 2, 4, 8... seconds, so that a deploy
takes minutes. The transaction was rolled back, so the request is simply made again here.
"""

import asyncio
import random

from prefect.server.api.server import create_app
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_TRIES = 20
_LONGEST_PAUSE = 0.1


def application() -> ASGIApp:
    return repeating(create_app())


def repeating(app: ASGIApp) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] == "GET":
            await app(scope, receive, send)
            return
        received: list[Message] = []
        for tries_left in reversed(range(_TRIES)):
            if await _attempt(app, dict(scope), receive, send, received, is_last=not tries_left):
                return
            await asyncio.sleep(random.uniform(0, _LONGEST_PAUSE))

    return serve


async def _attempt(
    app: ASGIApp, scope: Scope, receive: Receive, send: Send, received: list[Message], *, is_last: bool
) -> bool:
    """Whether the client has its answer. `received` is what earlier attempts have read of the request."""
    replayed = list(received)
    refused = False

    async def replay() -> Message:
        if replayed:
            return replayed.pop(0)
        received.append(await receive())
        return received[-1]

    async def pass_on(message: Message) -> None:
        nonlocal refused
        refused = refused or (message.get("status") == 503 and not is_last)
        if not refused:
            await send(message)

    try:
        await app(scope, replay, pass_on)
    except Exception:
        if not refused:
            raise
    return not refused
