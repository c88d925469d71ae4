import sys
from pathlib import Path
from typing import Annotated

import typer

from nightbench.cli.options import JUDGE, FormatOption
from nightbench.errors import InputError
from nightbench.report.tables import print_rows
from nightbench.report.text import counted
lazy from nightbench.config.loading import load_config
lazy from nightbench.experiments.backtest import file_evidence, replay, store_evidence
lazy from nightbench.report.findings import change_data, standing, summary
lazy from nightbench.store import Store

commands = typer.Typer()

_FIRST_COLUMNS = ("benchmark", "direction", "changed_at", "raised_at", "ratio", "finding", "kind")


@commands.command(rich_help_panel=JUDGE)
def backtest(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE", help="Results that `import` can read. Else the store.")
    ] = None,
    branch: Annotated[str | None, typer.Option(help="The store's branch, if not that of the last nightly.")] = None,
    output_format: FormatOption = "table",
) -> None:
    """Replay a history night by night, and print what would have been raised. Nothing is written."""
    if files and branch:
        raise InputError("--branch chooses among the store's runs, so it does not go with a file.")
    config = load_config()
    evidence = file_evidence(files) if files else store_evidence(Store(config.store), branch)
    found = replay(evidence, config.detect)
    if output_format in ("json", "csv"):
        alerts = [
            dict.fromkeys(_FIRST_COLUMNS)
            | change_data(change)
            | {"direction": "regression" if change.worse else "improvement", "raised_at": night.run.timestamp}
            | {"finding": name, "kind": found.findings[name].kind}
            for night in found.nights
            for name, changes in night.raised.items()
            for change in changes
        ]
        print_rows(list(alerts[0] if alerts else _FIRST_COLUMNS), [list(a.values()) for a in alerts], output_format)
    elif found.findings:
        rows = [
            (f.raised_at.date(), f.changed_at.date(), f.kind, standing(f), summary(f)) for f in found.findings.values()
        ]
        print_rows(("raised", "since", "kind", "state at the end", "what"), rows, output_format)
    harmful = sum(finding.harmful for finding in found.findings.values())
    print(
        f"{counted(found.series, 'series', 'series')} over {counted(len(found.nights), 'run')}: "
        f"{counted(len(found.findings), 'finding')}, {harmful} for the worse.",
        file=sys.stderr,
    )
