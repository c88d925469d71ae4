"""Runs suites in the built-in environments, with as little measuring as gives a result."""

import json
from dataclasses import dataclass, field
from functools import cache

from support import built_in_python, nightbench, write

python = cache(built_in_python)
# With one thread, OpenMP does not spin against the other tests.
QUICK = {"threads": 1, "samples": 3, "budget": 0.05}


@dataclass
class Outcome:
    benchmark: str
    params: dict
    status: str
    reason: str | None
    reproduce: str
    metrics: dict = field(default_factory=dict)


def configure(**suites):
    """Write nightbench.toml. Each suite is a dict of dotted keys."""
    lines = []
    for name, settings in suites.items():
        lines += [f"[suites.{name}]", *(f"{key} = {json.dumps(value)}" for key, value in (QUICK | settings).items())]
    write("nightbench.toml", "\n".join(lines))


def run(*arguments, environment="torch", code=0):
    command = ["run", *arguments, "--python", python(environment), "--format", "json"]
    outcomes = {}
    for row in json.loads(nightbench(*command, code=code, timeout=1200).stdout):
        fields = (row[name] for name in ("benchmark", "params", "status", "reason", "reproduce"))
        outcome = outcomes.setdefault(row["reproduce"], Outcome(*fields))
        if row["value"] is not None:
            outcome.metrics[row["metric"]] = row["value"]
    return list(outcomes.values())


def by(outcomes, *names):
    """Keyed by these parameters, where `benchmark` counts as one."""
    keys = [tuple(({"benchmark": one.benchmark} | one.params).get(name) for name in names) for one in outcomes]
    assert len(set(keys)) == len(keys), keys
    return {key if len(names) > 1 else key[0]: one for key, one in zip(keys, outcomes, strict=True)}


def all_ok(outcomes):
    outcomes = list(outcomes)
    assert outcomes
    assert [(one.benchmark, one.params, one.reason) for one in outcomes if one.status != "ok"] == []


def contexts(store):
    """What each case of the only run recorded beside its metrics."""
    with store.connect() as connection:
        [(run_id,)] = connection.execute("SELECT run_id FROM runs").fetchall()
    return {result.case: result.context for result in store.read_run(run_id).tracked()}
