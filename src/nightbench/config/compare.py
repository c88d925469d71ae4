"""[compare]."""

from nightbench.config.base import Section


class CompareConfig(Section):
    pass
