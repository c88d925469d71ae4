import sys
from pathlib import Path
from typing import Annotated

import typer

from nightbench.cli.options import (
    MEASURE,
    SET_UP,
    FormatOption,
    LabelOption,
    PatternOption,
    ProfileOption,
    PythonOption,
    RefOption,
    ResumeOption,
    duration,
)
from nightbench.errors import IncompleteRun, InputError, NightbenchError
from nightbench.records import Case, Run
from nightbench.report.tables import Format, print_rows
lazy from nightbench.config.loading import load_with_suites
lazy from nightbench.report.news import news_markdown, news_text
lazy from nightbench.report.progress import PrintedProgress
lazy from nightbench.report.summary import Summary
lazy from nightbench.runner.processes import Failure
lazy from nightbench.runner.runs import Job, Request, begin_run, current_lock, run_to_resume
lazy from nightbench.runner.sweep import measure_suite, open_host
lazy from nightbench.store import Store
lazy from nightbench.store.findings import load_findings

commands = typer.Typer()
SuitesArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="SUITE", help="A configured or built-in suite, or a file. By default, all configured."),
]


@commands.command(rich_help_panel=MEASURE)
def run(
    suites: SuitesArgument = None,
    pattern: PatternOption = None,
    python: PythonOption = None,
    timeout: Annotated[
        float | None, typer.Option(parser=duration, metavar="TIME", help="For each case: 90s, 10m, 2h.")
    ] = None,
    profile: ProfileOption = "nightly",
    ref: RefOption = None,
    label: LabelOption = None,
    from_run: Annotated[
        str | None, typer.Option(metavar="RUN", help="Rebuild that run's environment, with its commit.")
    ] = None,
    resume: ResumeOption = None,
    trace: Annotated[bool, typer.Option("--trace", help="Save a torch.profiler trace of each case.")] = False,
    output_format: FormatOption = "table",
) -> None:
    """Measure suites here and store the results, without Prefect."""
    config, names = load_with_suites(suites or [])
    store = Store(config.store)
    if resume:
        run_id = run_to_resume(store, resume, "run")
        jobs = Request.of(store.read_run(run_id)).jobs
        config, _ = load_with_suites([*(suites or []), *(job.suite for job in jobs)])
        config.choose([job.suite for job in jobs])
    else:
        jobs = [Job(name) for name in config.choose(names)]
        request = Request(jobs=jobs, pattern=pattern, python=python, from_run=from_run)
        run_id = begin_run(config, store, "run", request, profile=profile, label=label, ref=ref).id
    traces = str(Path("traces", run_id).absolute()) if trace else None
    config = config.overriding(timeout=timeout, traces=traces)
    try:
        for job in jobs:
            measure_suite(config, store, run_id, job, PrintedProgress())
    except KeyboardInterrupt:
        raise NightbenchError(f"Interrupted. To measure the rest, add: --resume {run_id}") from None
    store.seal(run_id)
    if traces:
        print(f"Traces of the cases that use torch are in {traces}. They open in Perfetto.", file=sys.stderr)
    conclude(store, run_id, output_format)


def conclude(store: Store, run_id: str, output_format: Format) -> None:
    """Print the run's summary, and exit with 3 if the run is incomplete."""
    summary = Summary(store, run_id)
    summary.show(output_format)
    if summary.run.origin != "run" and output_format in ("table", "markdown"):
        _print_news(store, summary.run, output_format)
    if summary.troubles:
        sys.stdout.flush()
        raise IncompleteRun(run_id, summary.troubles)


def _print_news(store: Store, run: Run, output_format: Format) -> None:
    findings = load_findings(store)
    new = [finding for finding in findings if finding.raised_run == run.id]
    recovered = [finding for finding in findings if finding.harmful and finding.recovered_at == run.timestamp]
    if news := (news_text if output_format == "table" else news_markdown)(new, recovered):
        print(f"\n{news}")


@commands.command("list", rich_help_panel=SET_UP)
def list_cases(
    suites: SuitesArgument = None,
    pattern: PatternOption = None,
    python: PythonOption = None,
    profile: ProfileOption = "nightly",
    output_format: FormatOption = "table",
) -> None:
    """List the cases that would run here. This builds their environments, and stores nothing."""
    config, names = load_with_suites(suites or [])
    progress = PrintedProgress()
    listed: list[tuple[Case, str]] = []
    failures = []
    for name, suite in config.choose(names).items():
        if suite.command:
            listed.append((Case(name, "(command)"), suite.device or ""))
            continue
        progress.say(f"Loading the suite '{name}'")
        try:
            with open_host(config, name, current_lock(config, suite.environment, python)) as host:
                listed += [(case, host.listing.device) for case in host.listing.select(profile, pattern)]
        except Failure as failure:
            if failure.status == "skipped":
                progress.say(f"{name} is skipped: {failure.reason}")
            else:
                failures.append(f"{name}: {failure.reason}")
    if output_format == "json":
        rows = [[case.suite, case.benchmark, dict(case.params), device] for case, device in listed]
        print_rows(["suite", "benchmark", "params", "device"], rows, output_format)
    elif listed or not failures:
        print_rows(
            ["suite", "case", "device"], [[one.suite, one.name, device] for one, device in listed], output_format
        )
    if failures:
        raise InputError("\n".join(failures))
