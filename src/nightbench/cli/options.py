"""Options that several commands share."""

from typing import Annotated

import typer

from nightbench.records import Profile
from nightbench.report.tables import Format
lazy from nightbench.config.base import parse_seconds

PANELS = SET_UP, MEASURE, JUDGE, DATA, FLEET = "Set up", "Measure", "Judge", "Data", "Fleet"  # of --help


def duration(text: str) -> float:
    """In seconds, from any spelling that nightbench.toml takes."""
    try:
        seconds = float(parse_seconds(text))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if not seconds:
        raise typer.BadParameter("It must be more than 0.")
    return seconds


FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False, help="How to print the data.")]
PatternOption = Annotated[
    str | None, typer.Option("-k", metavar="PATTERN", help="Only cases that match every word, as in 'bert mode=eval'.")
]
ProfileOption = Annotated[Profile, typer.Option(case_sensitive=False, help="A few cases, or the whole sweep.")]
SuitesOption = Annotated[list[str] | None, typer.Option("--suite", help="Only this suite. Can be repeated.")]
PythonOption = Annotated[
    str | None, typer.Option(metavar="PATH", help="Measure in this interpreter, and build no environment.")
]
LabelOption = Annotated[str | None, typer.Option(help="A name for the run, such as a release's version.")]
RefOption = Annotated[str | None, typer.Option(help="The project's branch, tag or commit, if not the configured one.")]
ResumeOption = Annotated[
    str | None, typer.Option(metavar="RUN", help="Measure only what that run lacks. 'last' is the newest.")
]
