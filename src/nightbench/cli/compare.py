from typing import Annotated

import typer

from nightbench.cli.options import MEASURE, FormatOption, PatternOption, ProfileOption, SuitesOption, duration
from nightbench.errors import InputError, NightbenchError
from nightbench.records import DeviceKind
lazy from nightbench.config.loading import Config, load_with_suites
lazy from nightbench.experiments.sides import name_sides
lazy from nightbench.experiments.versus import begin_experiment, bisect_suites, compare_suites
lazy from nightbench.report.bisection import show_cause
lazy from nightbench.report.comparison import show_comparisons
lazy from nightbench.report.progress import PrintedProgress
lazy from nightbench.store import Store

commands = typer.Typer()
_SIDE = "A branch, tag or commit; an environment; a run's id; or an interpreter."
BudgetOption = Annotated[
    float | None, typer.Option(parser=duration, metavar="TIME", help="For measuring: 90s, 10m, 2h.")
]
DeviceOption = Annotated[DeviceKind | None, typer.Option(help="Only the suites that can use it, and on it.")]
MetricOption = Annotated[list[str] | None, typer.Option("--metric", help="Instead of time and memory. Repeatable.")]


def _configured(suites: list[str] | None, device: str | None, **compare: object) -> tuple[Config, list[str]]:
    config, names = load_with_suites(suites or [])
    names = [name for name, suite in config.choose(names).items() if not device or suite.device in (None, device)]
    settings = config.compare.model_copy(update={key: value for key, value in compare.items() if value})
    return config.overriding(device=device).model_copy(update={"compare": settings}), names


@commands.command(rich_help_panel=MEASURE)
def compare(
    a: Annotated[str, typer.Argument(metavar="A", help=_SIDE)],
    b: Annotated[str, typer.Argument(metavar="B", help="The same, for the side that is judged.")],
    suites: SuitesOption = None,
    pattern: PatternOption = None,
    profile: ProfileOption = "nightly",
    device: DeviceOption = None,
    metrics: MetricOption = None,
    budget: BudgetOption = None,
    output_format: FormatOption = "table",
) -> None:
    """Measure B against A on one device, in processes that take turns. Exits with 1 if B is worse."""
    config, names = _configured(suites, device, budget=budget, metrics=metrics)
    store = Store(config.store)
    sides = name_sides(config, store, a, b)
    run = begin_experiment(store, "compare", sides, profile)
    try:
        versus = compare_suites(config, store, run, sides, names, pattern, PrintedProgress())
    finally:
        store.seal(run.id)
    compared = [one for one in versus.comparisons if not one.a_status == one.b_status == "skipped"]
    remarks = {suite: failure.reason for suite, failure in versus.failures.items()}
    show_comparisons((a, b), compared, remarks, output_format)
    verdicts = {one.verdict for one in compared}
    if "worse" in verdicts:
        raise typer.Exit(1)
    if not compared:
        raise NightbenchError("No case was compared.")
    if "unknown" in verdicts or any(failure.status != "skipped" for failure in versus.failures.values()):
        raise typer.Exit(NightbenchError.exit_code)


@commands.command(rich_help_panel=MEASURE)
def bisect(
    good: Annotated[str, typer.Argument(metavar="GOOD", help="A branch, tag or commit, an environment or a run's id.")],
    bad: Annotated[str, typer.Argument(metavar="BAD", help="The same, for the version that is worse.")],
    suites: SuitesOption = None,
    pattern: PatternOption = None,
    profile: ProfileOption = "nightly",
    device: DeviceOption = None,
    metrics: MetricOption = None,
    budget: BudgetOption = None,
    output_format: FormatOption = "table",
) -> None:
    """Name the commit or the package that made things worse, going by the case that changed most."""
    config, names = _configured(suites, device, budget=budget, bisect_budget=budget, metrics=metrics)
    store = Store(config.store)
    sides = name_sides(config, store, good, bad)
    if any(side.kind == "python" for side in sides):
        raise InputError("A bisection builds what lies between GOOD and BAD, so they cannot be interpreters.")
    run = begin_experiment(store, "bisect", sides, profile)
    try:
        whole, cause = bisect_suites(config, store, run, sides, names, pattern, PrintedProgress())
    finally:
        store.seal(run.id)
    show_cause(whole, cause, output_format)
    if not cause.culprits:
        raise typer.Exit(NightbenchError.exit_code)
