"""What Slack has been told. Each try at a message has up to two notes of the kind `slack`, with the try's id as key.

{"state": "sending", "items": [...]}         written before the request, so that a crash cannot lead to a second one
{"state": "sent", "channel": ..., "ts": ...}  Slack took it; the place is known only with a bot token
{"state": "failed"}                           it surely did not arrive

An item names one piece of news, such as `finding:ID`. A try with only its first note may or may not have arrived.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

lazy import duckdb

from nightbench.analysis.findings import Series
from nightbench.records import BROKEN, SETUP, Note
from nightbench.store.schema import quoted

Place = tuple[str, str]  # a channel's id, and the message's `ts`


@dataclass
class Ledger:
    first_try: datetime | None = None
    sent: dict[str, Place | None] = field(default_factory=dict)  # by item
    unanswered: dict[str, datetime] = field(default_factory=dict)  # by item: when it was last tried
    tries: dict[str, list[str]] = field(default_factory=dict)  # the items of each try that has not failed


def read_ledger(connection: duckdb.DuckDBPyConnection) -> Ledger:
    rows = connection.execute("""
        SELECT key, epoch(min(written_at)) AS at,
            any_value(body) FILTER ((body ->> 'state') = 'sending') AS announced,
            any_value(body) FILTER ((body ->> 'state') != 'sending')
        FROM notes WHERE kind = 'slack' GROUP BY key HAVING announced IS NOT NULL ORDER BY "at"
    """).fetchall()
    ledger = Ledger(datetime.fromtimestamp(rows[0][1], UTC) if rows else None)
    for key, at, announced, answer in rows:
        outcome = json.loads(answer or "{}")
        if outcome.get("state") == "failed":
            continue
        items = ledger.tries[key] = json.loads(announced)["items"]
        if outcome:
            ledger.sent |= dict.fromkeys(items, (outcome["channel"], outcome["ts"]) if "ts" in outcome else None)
        else:
            ledger.unanswered |= dict.fromkeys(items, datetime.fromtimestamp(at, UTC))
    return ledger


def sending_note(key: str, items: Sequence[str]) -> Note:
    return Note("slack", key, {"state": "sending", "items": list(items)})


def sent_note(key: str, place: Place | None) -> Note:
    return Note("slack", key, {"state": "sent"} | ({"channel": place[0], "ts": place[1]} if place else {}))


def failed_note(key: str) -> Note:
    return Note("slack", key, {"state": "failed"})


class BrokenCase(NamedTuple):
    run_id: str
    at: datetime
    branch: str | None
    judged: bool  # whether its run's findings are stored
    worker: str
    series: Series


def broken_cases(connection: duckdb.DuckDBPyConnection, run_ids: Sequence[str]) -> list[BrokenCase]:
    rows = connection.execute(f"""
        SELECT DISTINCT run_id, timestamp, branch, run_id IN (SELECT key FROM notes WHERE kind = 'judged'), worker,
            suite, benchmark, params, hardware
        FROM results
        WHERE run_id IN ({", ".join(map(quoted, run_ids))}) AND status IN ({", ".join(map(quoted, BROKEN))})
            AND benchmark != {quoted(SETUP)}
    """).fetchall()
    return [BrokenCase._make([*row[:5], Series._make([*row[5:], ""])]) for row in rows]


def newest_night(connection: duckdb.DuckDBPyConnection) -> datetime | None:
    at = connection.execute("SELECT epoch(max(timestamp)) FROM runs WHERE origin = 'nightly'").fetchall()[0][0]
    return None if at is None else datetime.fromtimestamp(at, UTC)


def last_judged_night(connection: duckdb.DuckDBPyConnection) -> tuple[str, datetime] | None:
    """The id and the start of the newest nightly that has been judged."""
    row = connection.execute("""
        SELECT run_id, epoch(timestamp) FROM runs
        WHERE origin = 'nightly' AND run_id IN (SELECT key FROM notes WHERE kind = 'judged')
        ORDER BY timestamp DESC LIMIT 1
    """).fetchone()
    return (row[0], datetime.fromtimestamp(row[1], UTC)) if row else None
