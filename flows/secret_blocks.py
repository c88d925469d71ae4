"""Secrets that are kept in Prefect, rather than on each machine."""

import os

from prefect import get_client
from prefect.client.schemas.objects import BlockDocument
from prefect.exceptions import PrefectHTTPStatusError

# A machine that runs benchmarks has no use for these.
_FOR_THE_FLOW = ("SLACK_", "NIGHTBENCH_SLACK_", "NIGHTBENCH_HEARTBEAT_")


def load_secrets(fleet: str, *, for_measuring: bool = False) -> None:
    """A Secret block named FLEET-slack-bot-token becomes SLACK_BOT_TOKEN, unless that variable is set."""
    wanted = {
        "block_types": {"slug": {"any_": ["secret"]}},
        "block_documents": {"name": {"like_": f"{fleet}-"}},
        "include_secrets": True,
    }
    with get_client(sync_client=True) as client:
        try:
            blocks = BlockDocument.model_validate_list(
                client.request("POST", "/block_documents/filter", json=wanted).json()
            )
        except PrefectHTTPStatusError as error:
            if error.response.status_code != 403:  # a key that may not read secrets has none to load
                raise
            return
    for block in blocks:
        if block.name and block.name.startswith(f"{fleet}-"):
            variable = block.name.removeprefix(f"{fleet}-").replace("-", "_").upper()
            if not (for_measuring and variable.startswith(_FOR_THE_FLOW)):
                os.environ.setdefault(variable, str(block.data["value"]))
