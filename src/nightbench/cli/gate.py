import sys
from pathlib import Path
from typing import Annotated

import typer

from nightbench.cli.options import JUDGE, MEASURE, FormatOption, ResumeOption
from nightbench.cli.prefect_settings import prepare_prefect
from nightbench.errors import InputError, NightbenchError
from nightbench.report.tables import Format
lazy from nightbench.analysis.gate_verdict import EXIT_CODES, Verdict
lazy from nightbench.config.loading import load_config
lazy from nightbench.experiments.gating import gate_runs
lazy from nightbench.experiments.gating import remeasure as measure_again
lazy from nightbench.experiments.release_verdict import judge_release
lazy from nightbench.experiments.releasing import check_release
lazy from nightbench.flows.release import release as release_flow
lazy from nightbench.flows.server import prefect_server
lazy from nightbench.report.gate import show
lazy from nightbench.report.gate_files import report_paths, write_reports
lazy from nightbench.report.progress import PrintedProgress
lazy from nightbench.runner.runs import run_to_resume
lazy from nightbench.store import Store

commands = typer.Typer()
_DEFAULT = "By default, the last release that passed."
CandidateArgument = Annotated[str, typer.Argument(metavar="CANDIDATE", help="A run's label or id.")]
BaselineOption = Annotated[str | None, typer.Option(metavar="LABEL", help=f"A run's label or id. {_DEFAULT}")]
OutputOption = Annotated[
    list[Path] | None,
    typer.Option("--output", help="A folder for all four reports, or a .md, .html, .json or .xml file. Repeatable."),
]


@commands.command(rich_help_panel=JUDGE)
def gate(
    candidate: CandidateArgument,
    baseline: BaselineOption = None,
    outputs: OutputOption = None,
    output_format: FormatOption = "table",
) -> None:
    """The verdict from stored runs, measuring nothing. Exits with 0 (pass), 1 (fail) or 3 (inconclusive)."""
    config = load_config()
    verdict = gate_runs(config, Store(config.store), candidate, baseline)
    _conclude(verdict, _paths(outputs), output_format)


@commands.command(rich_help_panel=MEASURE)
def remeasure(
    candidate: CandidateArgument,
    baseline: BaselineOption = None,
    rounds: Annotated[int, typer.Option(min=1, help="How often at most to measure each side.")] = 5,
    outputs: OutputOption = None,
    output_format: FormatOption = "table",
) -> None:
    """Measure here only the cases that `gate` finds missing or undecided, and give its verdict again."""
    config, paths = load_config(), _paths(outputs)
    verdict = measure_again(config, Store(config.store), candidate, baseline, rounds, PrintedProgress())
    _conclude(verdict, paths, output_format)


@commands.command(rich_help_panel=MEASURE)
def release(
    candidate: Annotated[
        str | None, typer.Argument(metavar="CANDIDATE", help="The project's branch, tag or commit.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="REF", help=f"A revision, or a stored run's label or id. {_DEFAULT}")
    ] = None,
    label: Annotated[str | None, typer.Option(help="The release's name, if not CANDIDATE.")] = None,
    resume: ResumeOption = None,
    outputs: OutputOption = None,
    output_format: FormatOption = "table",
) -> None:
    """Measure the full profile against the baseline, as a Prefect flow, and give the verdict. Exits as `gate` does."""
    config = load_config()
    store = Store(config.store)
    if resume and (candidate or baseline or label):
        raise InputError("A release that is resumed keeps its candidate, baseline and label. Give --resume alone.")
    resume = resume and run_to_resume(store, resume, "release")
    check_release(config, store, candidate, baseline, label, resume)  # a mistake is reported before the server's wait
    paths = _paths(outputs)
    print("Starting Prefect", file=sys.stderr)
    prepare_prefect(quiet=True)
    try:
        with prefect_server("nightbench.flows.release"):
            run_id = release_flow(candidate, baseline, label, resume)["run_id"]
    except KeyboardInterrupt:
        raise NightbenchError("Interrupted. To measure the rest: nightbench release --resume last") from None
    _conclude(judge_release(config, store, store.read_run(run_id)), paths, output_format)


def _paths(outputs: list[Path] | None) -> list[Path]:
    if not outputs:
        return []
    return report_paths(outputs)


def _conclude(verdict: Verdict, paths: list[Path], output_format: Format) -> None:
    if paths:
        write_reports(verdict, paths)
        print(f"Wrote {', '.join(map(str, paths))}", file=sys.stderr)
    show(verdict, output_format)
    raise typer.Exit(EXIT_CODES[verdict.verdict])
