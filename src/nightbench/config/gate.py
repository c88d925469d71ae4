"""[gate]."""

from nightbench.config.base import Section


class GateConfig(Section):
    pass
