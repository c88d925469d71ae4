"""What went wrong with the pipeline itself, as opposed to the code under test.

Each is a note of kind `trouble` under its id, with the body {kind, message, run_id, job, resolved}. The newest counts.
"""

import json
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from nightbench.records import Note, now
from nightbench.redaction import redact
from nightbench.store import Store
from nightbench.store.schema import quoted

TroubleKind = Literal[
    "missed",  # no night began when one was due
    "empty",  # a run measured nothing
    "no_worker",
    "worker_lost",  # it died at its work, whether or not others made up for it
    "setup",  # a suite's environment could not be built, or the suite could not be loaded
    "incomplete",  # planned cases have no outcome
    "broken",  # over a tenth of a suite's cases broke
    "crashed",
    "cancelled",
    "failed",  # a flow raised an error
]


@dataclass(frozen=True)
class Trouble:
    id: str
    kind: TroubleKind
    message: str
    run_id: str | None = None
    job: str | None = None  # such as attention@gpu
    at: datetime = field(default_factory=now)

    def note(self, *, resolved: bool = False) -> Note:
        body = {"kind": self.kind, "message": redact(self.message), "run_id": self.run_id, "job": self.job}
        return Note("trouble", self.id, body | {"resolved": resolved})

    @classmethod
    def from_note(cls, key: str, body: dict[str, Any], at: datetime) -> Trouble:
        return cls(key, body["kind"], body["message"], body["run_id"], body["job"], at)


def recent_troubles(store: Store, since: datetime) -> list[Trouble]:
    """The troubles recorded since then, oldest first, but for those that a resumed run has made good."""
    with store.connect() as connection:
        rows = connection.execute(f"""
            SELECT key, arg_max(body, written_at), max(written_at) AS recorded FROM notes WHERE kind = 'trouble'
            GROUP BY key HAVING recorded >= {quoted(since.isoformat())} ORDER BY recorded, key
        """).fetchall()
    return [Trouble.from_note(key, body, at) for key, text, at in rows if not (body := json.loads(text))["resolved"]]


def record_troubles(store: Store, troubles: list[Trouble]) -> list[Trouble]:
    """Store those that are not known yet, and return them."""
    if not troubles:
        return []
    with store.connect() as connection:
        known = {key for (key,) in connection.execute("SELECT key FROM notes WHERE kind = 'trouble'").fetchall()}
    new = [trouble for trouble in troubles if trouble.id not in known]
    store.add(None, *(trouble.note() for trouble in new))
    return new
