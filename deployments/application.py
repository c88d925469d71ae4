"""Prefect's web application, as nightbench runs it."""

from contextlib import AbstractAsyncContextManager
from typing import Any
from urllib.parse import urlsplit

from prefect.server.api.server import create_app
from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.dependencies import set_database_config
from prefect.settings import PREFECT_API_DATABASE_CONNECTION_URL, get_current_settings
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from nightbench.config.fleet import is_loopback


class _WritersQueue(AioSqliteConfiguration):
    """Each transaction waits for the write lock before it reads.

    Otherwise SQLite refuses one that has read and then wants to write, if another has written meanwhile, as every poll
    and heartbeat of a worker does. Prefect then answers 503, and on a busy server may do so for minutes.
    """

    def begin_transaction(self, session: Any, with_for_update: bool = False) -> AbstractAsyncContextManager[Any]:  # type: ignore[override]
        return super().begin_transaction(session, with_for_update=True)


def application() -> ASGIApp:
    if (database := PREFECT_API_DATABASE_CONNECTION_URL.value()).startswith("sqlite"):
        set_database_config(_WritersQueue(connection_url=database))
    app = create_app()
    return app if get_current_settings().server.api.auth_string else refusing_websites(app)


def refusing_websites(app: ASGIApp) -> ASGIApp:
    """Prefect answers any origin, so without a password a page in the operator's browser could start flows."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        origin = Headers(raw=scope.get("headers", [])).get("origin")
        if origin and not is_loopback(urlsplit(origin).hostname or ""):
            why = "Set PREFECT_SERVER_API_AUTH_STRING to use this server under another address."
            await PlainTextResponse(why, 403)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return serve
