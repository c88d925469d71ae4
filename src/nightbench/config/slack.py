"""[slack]."""

from nightbench.config.base import Section


class SlackConfig(Section):
    pass
