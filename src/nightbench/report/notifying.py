"""Tells Slack what it has not been told yet."""

from nightbench.config.loading import Config
from nightbench.store import Store


def send_pending(config: Config, store: Store) -> None:
    """Send what is new. Without credentials there is nobody to tell."""
