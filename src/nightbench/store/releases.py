"""Releases' verdicts, a note each. Its kind is `verdict`, its key the run's id, and its body the fields of Verdict."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import TypeAdapter
lazy import duckdb

from nightbench.analysis.gate_verdict import Verdict
from nightbench.errors import InputError
from nightbench.records import Note
from nightbench.store import Store

MOST_STORED = 200  # entries of each list; the measurements behind the rest stay in the store


def record_verdict(store: Store, verdict: Verdict) -> None:
    brief = replace(
        verdict,
        blockers=verdict.blockers[:MOST_STORED],
        waived=verdict.waived[:MOST_STORED],
        improvements=verdict.improvements[:MOST_STORED],
        within=(),
    )
    body = TypeAdapter(Verdict).dump_python(brief, mode="json", exclude_defaults=True)
    store.add(None, Note("verdict", verdict.run_id, body))


def load_verdicts(store: Store) -> list[Verdict]:
    """Each release run's latest verdict, oldest first."""
    with store.connect() as connection:
        return read_verdicts(connection)


def read_verdicts(connection: duckdb.DuckDBPyConnection) -> list[Verdict]:
    """As load_verdicts, on a connection that is already open."""
    bodies = connection.execute("""
        SELECT arg_max(body, written_at) FROM notes WHERE kind = 'verdict' GROUP BY key ORDER BY max(written_at)
    """).fetchall()
    return TypeAdapter(list[Verdict]).validate_json(f"[{','.join(body for (body,) in bodies)}]") if bodies else []


def last_passed(verdicts: Sequence[Verdict], candidate: str) -> Verdict:
    """The default baseline: the newest release, other than the candidate, whose latest verdict is a pass."""
    latest = {verdict.label: verdict for verdict in verdicts if verdict.label != candidate}
    if not (passed := [verdict for verdict in latest.values() if verdict.verdict == "pass"]):
        raise InputError("No earlier release has passed, so there is no default baseline. Give --baseline.")
    return max(passed, key=lambda verdict: verdict.at)
