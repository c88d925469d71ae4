"""Builds the dashboard."""

from nightbench.config.loading import Config
from nightbench.store import Store


def refresh_site(config: Config, store: Store) -> None:
    """Bring the configured dashboard up to date. A failure is reported, and is not raised."""
