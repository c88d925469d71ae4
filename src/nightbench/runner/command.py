"""A suite that is a command: it runs with its devices' locks, and writes results in a format that can be imported."""

import os
import re
import shlex
import socket
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from nightbench.config.loading import Config
from nightbench.config.suites import SuiteConfig
from nightbench.errors import InputError, suggest
from nightbench.formats.reading import read_files
from nightbench.formats.rows import Supplied
from nightbench.formats.supplying import supply
from nightbench.harness.processor import processor, usable_cores
from nightbench.paths import digest
from nightbench.records import Case, Metric, Profile, Result, now
from nightbench.redaction import redact
from nightbench.runner import machine
from nightbench.runner.coverage import plan_note
from nightbench.runner.environments import Environment
from nightbench.runner.host import measuring_variables, secrets_of, slots_for
from nightbench.runner.machine import Slot
from nightbench.runner.processes import Failure, Process
from nightbench.runner.progress import Progress
from nightbench.runner.runs import Job, Request
from nightbench.store import RunRecords, Store
from nightbench.store.index import new_connection

_OPTIONS = ("unit", "higher", "param", "ignore")
_OUTPUT = "results.json"  # the format is recognised by the content, whatever the name
_SUFFIXES = (".json", ".jsonl", ".csv")
_WIDEST_ZONE = timedelta(hours=14)

Reading = dict[str, Any]


class Unfinished(Failure):
    """The command failed, perhaps after writing some results."""

    def __init__(self, failure: Failure, results: list[Result]) -> None:
        super().__init__(failure.status, failure.reason, failure.log)
        self.results = results


def run_command(
    config: Config, store: Store, records: RunRecords, job: Job, environment: Environment, progress: Progress
) -> None:
    """Run the suite and store its results. Those of a command that fails are kept, and the suite stays incomplete."""
    progress.say(f"Running the command of '{job.suite}'")
    failure = None
    try:
        results = command_results(config, job.suite, environment, records.run.profile, worker=job.worker)
    except Unfinished as unfinished:
        failure, results = unfinished, unfinished.results
    results = [result for result in results if result.case.matches(Request.of(records).pattern)]
    # The cases are known only from the output, so a command that broke off has no plan.
    side_by_side = config.suites[job.suite].side_by_side
    plan = [] if failure else [plan_note(job, [result.case for result in results], side_by_side)]
    store.add(records.run, *plan, *results)
    progress.expect(dict.fromkeys(result.case for result in results))
    for result in results:
        progress.finished(result)
    if failure:
        raise failure


def command_results(
    config: Config, name: str, environment: Environment, profile: Profile | None = None, **fields: Any
) -> list[Result]:
    """Run the suite once, and give its results with these further fields. Raises Failure if it does not succeed."""
    suite = config.suites[name]
    slots = _slots(suite)
    supplied = _supplied(name, suite)
    with tempfile.TemporaryDirectory(prefix="nightbench-") as scratch:
        places = {
            "output": str(Path(scratch, _OUTPUT)),
            "output_dir": scratch,
            "devices": str(suite.devices),
            "device": slots[0].kind,
            "profile": profile or "nightly",
        }
        with machine.hold(*slots) as locks:
            started = now().replace(microsecond=0)
            failure, log = _execute(config, suite, environment, slots, locks, places)
        readings = []
        supplied = replace(supplied, time=started, zone=started.astimezone().tzinfo or UTC)
        for path in sorted(Path(scratch).rglob("*")):
            if (path.suffix in _SUFFIXES or path.name.startswith(_OUTPUT)) and path.is_file():
                try:
                    readings += _read(path, supplied, started)
                except InputError as error:
                    reason = redact(str(error), secrets_of(suite)).replace(f"{scratch}/", "")
                    failure = failure or Failure("failed", f"The command's output cannot be used: {reason}", log)
    if not readings and not failure:
        fix = "Have it write to {output}, or into the folder {output_dir} as .json, .jsonl or .csv."
        failure = Failure("failed", f"The command wrote no results. {fix}", log)
    fields |= {
        "hardware": _hardware(slots),
        "device": slots[0].kind,
        "host": socket.gethostname(),
        "environment": environment.lock.id,
        "code_hash": _code_hash(config, suite),
        "measured_at": now(),
        "context": {"driver": slots[0].driver},
    }
    results = [_result(case, group, suite, log, fields) for case, group in _by_case(name, suite, readings).items()]
    if failure:
        raise Unfinished(failure, results)
    return results


def _slots(suite: SuiteConfig) -> list[Slot]:
    slots = slots_for(suite)
    # The CPU and a host's TPU chips are each held as a whole, however many processes share them.
    if slots[0].kind == "cuda" and len(slots) < suite.devices:
        raise Failure("failed", f"The suite needs {suite.devices} GPUs, and this machine has {len(slots)}.")
    return slots[: suite.devices]


def _supplied(name: str, suite: SuiteConfig) -> Supplied:
    """What the output lacks, as `nightbench import` takes it."""
    for key in suite.options.keys() - _OPTIONS:
        raise Failure("failed", f"suites.{name}.options.{key}: unknown key. {suggest(key, _OPTIONS)}")
    options: dict[str, Any] = {
        key: [*map(str, value if isinstance(value, list) else [value])] for key, value in suite.options.items()
    }
    try:
        return supply(**options)
    except InputError as error:
        raise Failure("failed", f"suites.{name}.options: {error}") from None


def _execute(
    config: Config,
    suite: SuiteConfig,
    environment: Environment,
    slots: list[Slot],
    locks: list[int],
    places: Mapping[str, str],
) -> tuple[Failure | None, str]:
    if suite.devices > 1 and not suite.threads:
        cores = sum(len(slot.cores) for slot in slots) or len(usable_cores())
        suite = suite.model_copy(update={"threads": max(1, cores // suite.devices)})
    variables = measuring_variables(suite, environment, slots)
    variables |= {f"NIGHTBENCH_{name.upper()}": value for name, value in places.items()}
    values = {**places, "python": str(environment.python)}
    placeholder = re.compile(rf"(?<!\$)\{{({'|'.join(values)})\}}")
    if isinstance(suite.command, str):
        words = ["/bin/sh", "-c", placeholder.sub(lambda match: shlex.quote(values[match[1]]), suite.command)]
    else:
        words = [placeholder.sub(lambda match: values[match[1]], word) for word in suite.command or ()]
    with Process(suite.timeout, secrets_of(suite)) as process:
        try:
            code = process.spawn(words, variables, config.folder, locks=locks).wait()
        except Failure as failure:
            return failure, process.log()
        return process.death(code) if code else None, process.log()


def _read(path: Path, supplied: Supplied, started: datetime) -> list[Reading]:
    """A file's rows. If it is a history that the command appends to, only the new ones."""
    with new_connection() as connection:
        view = read_files(connection, [path], supplied)
        times = f"SELECT count(DISTINCT timestamp), epoch(max(timestamp)) FROM {view}"
        [(runs, newest)] = connection.execute(times).fetchall()
        if runs > 1 and newest < _earliest_recent(started).timestamp():
            last = datetime.fromtimestamp(newest, UTC)
            raise InputError(f"{path} has gained no rows: its newest are of {last:%Y-%m-%d %H:%M} UTC.")
        cursor = connection.execute(f"""
            SELECT suite, benchmark, params, hardware, status, reason, metric, value, unit, better, samples, warmup
            FROM {view}
            WHERE epoch(timestamp) >= {min(started.timestamp(), newest)}
            ORDER BY timestamp, benchmark, params, metric
        """)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def _earliest_recent(started: datetime) -> datetime:
    """A new row may have only its day, or a time in another zone."""
    midnight = started.astimezone().replace(hour=0, minute=0, second=0)
    return min(midnight, started - _WIDEST_ZONE)


def _by_case(name: str, suite: SuiteConfig, readings: list[Reading]) -> dict[Case, list[Reading]]:
    settings = {"threads": suite.threads, "devices": suite.devices if suite.devices > 1 else None}
    # All results take the suite's name and this machine's hardware. What the output tells apart stays apart.
    several = [key for key in ("suite", "hardware") if len({reading[key] for reading in readings}) > 1]
    cases: dict[Case, list[Reading]] = {}
    for reading in readings:
        params = {key: value for key, value in settings.items() if value} | {key: reading[key] for key in several}
        own = Case.decode(name, reading["benchmark"], reading["params"])
        cases.setdefault(Case(name, own.benchmark, {**params, **own.params}), []).append(reading)
    return cases


def _result(case: Case, readings: list[Reading], suite: SuiteConfig, log: str, fields: Mapping[str, Any]) -> Result:
    if broken := next((reading for reading in readings if reading["status"] != "ok"), None):
        reason = redact(broken["reason"] or "", secrets_of(suite))
        return Result(case=case, status=broken["status"], reason=reason or None, log=log or None, **fields)
    by_metric: dict[str, list[Reading]] = {}
    for reading in readings:
        by_metric.setdefault(reading["metric"], []).append(reading)
    return Result(case=case, status="ok", metrics=[_pooled(group) for group in by_metric.values()], **fields)


def _pooled(readings: Sequence[Reading]) -> Metric:
    """Several processes may each report a case. Its value is the median of theirs."""
    first = readings[0]
    samples = [sample for one in readings for sample in one["samples"] or ([one["value"]] if readings[1:] else ())]
    warmup = [sample for one in readings for sample in one["warmup"] or ()]
    value = statistics.median(one["value"] for one in readings)
    return Metric(first["metric"], value, first["unit"], first["better"], samples, warmup)


def _hardware(slots: Sequence[Slot]) -> str:
    if slots[0].kind == "tpu":  # asking the chip itself would claim it
        return f"TPU {os.environ.get('TPU_ACCELERATOR_TYPE', '')}".strip()
    return slots[0].model or processor()


def _code_hash(config: Config, suite: SuiteConfig) -> str:
    """Of the command and the scripts that it names, so that an edit shows as an edit."""
    words = re.split(r"""[\s;&|'"]+""", suite.command) if isinstance(suite.command, str) else suite.command or []
    scripts = (config.folder / word for word in words if word.endswith((".py", ".sh")))
    return digest(suite.command, *(script.read_bytes() for script in scripts if os.path.isfile(script)))  # noqa: PTH113
