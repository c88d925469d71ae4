from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from nightbench.cli.options import DATA, PatternOption, SuitesOption
from nightbench.errors import InputError
lazy from nightbench.config.discovery import default_store
lazy from nightbench.formats.times import parse_time
lazy from nightbench.report.images import render_chart
lazy from nightbench.report.output import writing
lazy from nightbench.report.speedup import show
lazy from nightbench.report.speedup_chart import chart
lazy from nightbench.report.speedup_data import compare
lazy from nightbench.report.speedup_groups import Request
lazy from nightbench.store import Store

commands = typer.Typer()
Shown = Literal["table", "json", "csv", "markdown", "png", "svg"]
_BY_SUFFIX: dict[str, Shown] = {".json": "json", ".csv": "csv", ".md": "markdown", ".png": "png", ".svg": "svg"}


def _option(metavar: str, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, **more)


@commands.command(rich_help_panel=DATA)
def speedup(
    view: Annotated[
        Literal["latest", "percentiles", "geomean"],
        typer.Argument(help="The latest for each model, or percentiles or the geomean over time."),
    ] = "latest",
    backend: Annotated[list[str] | None, _option("NAME", "Only this backend or provider. Can be repeated.")] = None,
    baseline: Annotated[str | None, _option("NAME", "By default the first --backend, or else eager.")] = None,
    against: Annotated[Literal["oldest", "latest"], typer.Option(help="Which of the baseline's results.")] = "oldest",
    by: Annotated[str | None, _option("PARAM", "What to compare, if not backend, provider or variant.")] = None,
    metric: Annotated[str, _option("NAME", "Above 1 is always better.")] = "latency",
    mean: Annotated[bool, typer.Option("--mean", help="Use the samples' mean, not their median.")] = False,
    suites: SuitesOption = None,
    hardware: Annotated[str | None, _option("TEXT", "Only hardware with this in its name.")] = None,
    mode: Annotated[str | None, _option("NAME", "Only this mode, such as eval or train.")] = None,
    tier: Annotated[list[int] | None, _option("1|2|3", "Only this tier of TorchBench.", min=1, max=3)] = None,
    pattern: PatternOption = None,
    exclude: Annotated[list[str] | None, _option("PATTERN", "Not the cases that match.", "--exclude", "-x")] = None,
    branch: Annotated[str | None, _option("NAME", "Only runs of this branch.")] = None,
    since: Annotated[str | None, _option("DATE", "Ignore earlier results, also for the baseline.")] = None,
    runs: Annotated[int, _option("N", "How many runs to show over time.", min=1)] = 60,
    output_format: Annotated[
        Shown | None, typer.Option("--format", case_sensitive=False, help="By default the file's suffix, or a table.")
    ] = None,
    output: Annotated[Path | None, _option("FILE", "By default, standard output.", "--output", "-o")] = None,
) -> None:
    """Compare backends or providers with a baseline, from stored results."""
    if baseline in ("oldest", "latest"):
        raise InputError(f"--baseline names a backend. Did you mean --against {baseline}?")
    try:
        start = parse_time(since) if since else None
    except ValueError as error:
        raise InputError(f"--since: {error}") from None
    request = Request(
        view=view,
        backends=[name.strip() for names in backend or () for name in names.split(",") if name.strip()],
        baseline=baseline,
        against=against,
        by=by,
        metric=metric,
        mean=mean,
        suites=suites or (),
        hardware=hardware,
        mode=mode,
        tiers=tier or (),
        pattern=pattern,
        exclude=exclude or (),
        branch=branch,
        since=start,
        runs=runs,
    )
    comparisons = compare(Store(default_store()), request)
    chosen = output_format or _BY_SUFFIX.get(output.suffix.lower() if output else "", "table")
    if chosen == "png" or chosen == "svg":
        with writing(output, binary=chosen == "png") as draft:
            draft.write_bytes(render_chart(chart(comparisons, request), chosen))
    elif output:
        with writing(output, binary=False) as draft, draft.open("w", encoding="utf-8") as file, redirect_stdout(file):
            show(comparisons, request, chosen)
    else:
        show(comparisons, request, chosen)
