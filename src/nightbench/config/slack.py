"""[slack]. Tokens and webhook URLs are never part of it."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from nightbench.config.base import Section, lowered
from nightbench.config.report import WebAddress


def _digest(value: Any) -> Any:
    return {True: "daily", False: "never"}[value] if isinstance(value, bool) else lowered(value)


class SlackConfig(Section):
    channel: str | None = None
    trouble_channel: str | None = None
    release_channel: str | None = None
    digest: Annotated[Literal["never", "daily", "weekly"], BeforeValidator(_digest)] = "never"
    improvements: bool = True
    charts: Annotated[int, Field(ge=0, le=10)] = 3
    api_url: WebAddress = "https://slack.com/api/"

    @model_validator(mode="before")
    @classmethod
    def _refuse_secrets(cls, table: Any) -> Any:
        for key, value in table.items() if isinstance(table, dict) else ():
            named = "token" in key.lower() or "webhook" in key.lower()
            if named or str(value).startswith("xox") or ("channel" in key and "://" in str(value)):
                raise ValueError(
                    f"{key}: this file is no place for a secret, and a channel is a name or an id. "
                    "Set SLACK_WEBHOOK_URL or SLACK_BOT_TOKEN in the environment."
                )
        return table
