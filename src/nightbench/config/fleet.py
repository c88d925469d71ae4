"""[fleet]."""

from nightbench.config.base import Section


class FleetConfig(Section):
    pass
