"""[detect]."""

from nightbench.config.base import Section


class DetectConfig(Section):
    pass
