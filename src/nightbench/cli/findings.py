import getpass
import re
import sys
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated

import typer

from nightbench.cli.options import JUDGE, FormatOption, PatternOption
from nightbench.errors import InputError
from nightbench.records import now
from nightbench.report.text import printable
lazy from nightbench.analysis.findings import Action, Decision, Finding
lazy from nightbench.config.discovery import default_store
lazy from nightbench.report.findings import print_finding, print_findings, standing, title
lazy from nightbench.store import Store
lazy from nightbench.store.findings import find, has_judged_runs, load_findings, record_decision

commands = typer.Typer()
findings = typer.Typer()
commands.add_typer(findings, name="findings", rich_help_panel=JUDGE)

IdArgument = Annotated[str, typer.Argument(metavar="ID", help="A finding's id, or the start of it.")]
IdsArgument = Annotated[list[str], typer.Argument(metavar="ID", help="Findings' ids, or the start of each.")]
ReasonOption = Annotated[str, typer.Option("--reason", "-m", help="Why. It is kept with the decision.")]
ByOption = Annotated[str | None, typer.Option(help="Who decided, if not the user who is logged in.")]
AllOption = Annotated[bool, typer.Option("--all", help="Also those that recovered or were accepted, and improvements.")]

_LONGEST_TEXT = 2000


@findings.callback(invoke_without_command=True)
def _findings(
    context: typer.Context,
    every: AllOption = False,
    pattern: PatternOption = None,
    output_format: FormatOption = "table",
) -> None:
    """List, show, accept and mute findings."""
    if not context.invoked_subcommand:
        list_findings(every, pattern, output_format)
    else:
        # `findings --format json show ID` means the same as with the option at the end.
        given = {"every": every, "pattern": pattern, "output_format": output_format}
        context.default_map = {context.invoked_subcommand: given}


@findings.command("list")
def list_findings(
    every: AllOption = False, pattern: PatternOption = None, output_format: FormatOption = "table"
) -> None:
    """The open and the muted findings, the most serious first. This is the default."""
    store, known = _load()
    matching = [one for one in known if not pattern or any(c.series.case.matches(pattern) for c in one.changes)]
    shown = [finding for finding in matching if every or finding.state in ("open", "muted")]
    shown.sort(
        key=lambda f: (0, f.state != "open", f.rank) if f.state in ("open", "muted") else (1, -f.raised_at.timestamp())
    )
    if shown or output_format in ("json", "csv"):
        print_findings(shown, output_format)
    if hidden := len(matching) - len(shown):
        print(f"{'' if shown else 'Nothing is open. '}--all shows {hidden:,} more.", file=sys.stderr)
    elif not known and not has_judged_runs(store):
        judges = "`nightly` and `commit` judge theirs, and `nightbench backtest` shows what the history would raise."
        print(f"No run in the store {store} has been judged yet. {judges}", file=sys.stderr)
    elif not shown:
        print(f"The store {store} has no findings{' that match' if pattern else ''}.", file=sys.stderr)


@findings.command()
def show(finding_id: IdArgument, output_format: FormatOption = "table") -> None:
    """One finding with all its series, its cause and the decisions on it."""
    print_finding(find(_load()[1], finding_id), output_format)


@findings.command()
def accept(ids: IdsArgument, reason: ReasonOption, by: ByOption = None) -> None:
    """Close a finding, and make its new level the baseline."""
    _decide(ids, "accept", reason, by)


@findings.command()
def mute(
    ids: IdsArgument,
    until: Annotated[str, typer.Option(metavar="DATE", help="It is open again from this day: 2031-01-31, 10d or 2w.")],
    reason: ReasonOption,
    by: ByOption = None,
) -> None:
    """Keep a finding quiet until a date. A further change in its series is still raised."""
    _decide(ids, "mute", reason, by, _future_day(until))


@findings.command()
def reopen(ids: IdsArgument, reason: ReasonOption, by: ByOption = None) -> None:
    """Undo an accept or a mute."""
    _decide(ids, "reopen", reason, by)


def _load() -> tuple[Store, list[Finding]]:
    store = Store(default_store())
    return store, load_findings(store)


def _future_day(text: str) -> datetime:
    today = now().date()
    try:
        span = re.fullmatch(r"(\d{1,4}) ?(d|days?|w|weeks?)", text.strip().lower())
        day = (
            today + timedelta(int(span[1]) * (7 if span[2][0] == "w" else 1))
            if span
            else date.fromisoformat(text.strip())
        )
    except ValueError:
        raise InputError(f"--until: '{text}' is not a date. Write it as {today + timedelta(14)}, 10d or 2w.") from None
    if day <= today:
        raise InputError(f"--until: {day} has already begun (in UTC). Give a later day.")
    return datetime.combine(day, time(), UTC)


def _decide(ids: list[str], action: Action, reason: str, by: str | None, until: datetime | None = None) -> None:
    decision = Decision(action=action, by=(by or _user()).strip(), at=now(), reason=reason.strip(), until=until)
    for option, text in (("--reason", decision.reason), ("--by", decision.by)):
        if not 0 < len(text) <= _LONGEST_TEXT:
            raise InputError(f"{option} needs some text, of at most {_LONGEST_TEXT:,} characters.")
    store, known = _load()
    chosen = {finding.id: finding for finding in (find(known, wanted) for wanted in ids)}.values()
    for finding in chosen:
        if finding.state == "recovered":
            raise InputError(f"Finding {finding.id} has recovered, so there is nothing to {action}.")
    for finding in chosen:
        decided = record_decision(store, finding, decision)
        print(printable(f"{decided.id} is {standing(decided)}. {title(decided)}"))


def _user() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:
        raise InputError("This account has no user name. Say who decided with --by.") from None
