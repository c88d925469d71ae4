"""[report]."""

from nightbench.config.base import Section


class ReportConfig(Section):
    pass
