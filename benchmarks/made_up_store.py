"""A store of any size, with the files that a team's nights leave: plans, locks, samples, findings and messages."""

from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa

from nightbench.analysis.findings import Anchor, Change, Decision, Finding, Series
from nightbench.records import Case, Metric, Note, Result, Run, now
from nightbench.runner.coverage import plan_note
from nightbench.runner.lockfile import Lock
from nightbench.runner.runs import Job
from nightbench.store import Store, parquet
from nightbench.store.findings import finding_note, record_decision
from nightbench.store.judged import anchors_note
from nightbench.store.messages import sending_note, sent_note
from nightbench.store.schema import new_part, to_rows

HARDWARE = "NVIDIA H100"
METRICS = [
    Metric("latency", 0.01, "s", samples=[0.01] * 20),
    Metric("peak_memory", 2e9, "B"),
    Metric("compile_time", 20, "s"),
    Metric("time_to_first_token", 0.1, "s"),
]
NIGHTS_TO_A_RELEASE = 30
OPEN_FINDINGS = 10


def case_number(number: int) -> Case:
    """A third are kernels at four sizes, and the rest models on four backends."""
    group, place = divmod(number, 8)
    if group % 3 == 0:
        params = {"provider": ["plain", "liger"][place % 2], "tokens": 512 << place // 2, "mode": "full"}
        return Case("kernels", f"kernel_{group}", params)
    backend = ["eager", "inductor", "cudagraphs", "thunder"][place % 4]
    params = {"model": f"model_{group}", "backend": backend, "mode": ["eval", "train"][place // 4], "dtype": "bfloat16"}
    return Case(f"suite_{group % 5}", "step", params)


def run_id(night: int) -> str:
    return f"night-{night:05}"


class Nights:
    """Each series has 1% noise. Each night before the last raises a finding, and all but the newest are accepted."""

    def __init__(self, series: int, nights: int) -> None:
        self.cases = [case_number(number) for number in range(series // len(METRICS))]
        self._nights, self._end = nights, now() - timedelta(hours=1)
        self._jobs = [Job(suite) for suite in dict.fromkeys(case.suite for case in self.cases)]
        self._plans = [plan_note(job, [case for case in self.cases if case.suite == job.suite]) for job in self._jobs]
        self._series = [Series(*case.key, HARDWARE, metric.name) for case in self.cases for metric in METRICS]
        results = (Result(case=c, hardware=HARDWARE, status="ok", metrics=METRICS, device="cuda") for c in self.cases)
        self._rows = parquet.table_of(to_rows(0, self._run(0), results))

    def write_past(self, folder: Path) -> None:
        """Every night but the last."""
        store = Store(folder)
        (folder / "sealed").mkdir(parents=True)
        for night in range(self._nights - 1):
            run = self._run(night)
            notes = parquet.table_of(to_rows(new_part(), run, [*self._opening(night), Note("end", "", {})]))
            parquet.write(pa.concat_tables([notes, self._measured(night)]), folder / f"sealed/{run.id}.0.parquet")
            self._follow_up(store, night)

    def write_tonight(self, folder: Path) -> None:
        """The last night as its workers leave it, a file for each case. One case in a hundred is 20% slower."""
        night = self._nights - 1
        Store(folder).add(self._run(night), *self._opening(night))
        rows = self._measured(night, slower=100)
        for start in range(0, len(rows), len(METRICS)):
            part = new_part()
            case = _replaced(rows.slice(start, len(METRICS)), part=part)
            parquet.write(case, folder / f"open/{run_id(night)}/{part:016x}.parquet")

    def _run(self, night: int) -> Run:
        release, rest = divmod(night, NIGHTS_TO_A_RELEASE)
        return Run(
            id=run_id(night),
            timestamp=self._end - timedelta(days=self._nights - night - 1),
            origin="nightly",
            profile="nightly",
            label=None if rest else f"v{release}",
            commit=f"{night:040}",
        )

    def _lock(self, night: int) -> Lock:
        pins = "".join(f"package{number}==1.{night // (number + 1)}\n" for number in range(100))
        return Lock(name="main", platform="linux", python="3.11", requirements=pins)

    def _opening(self, night: int) -> list[Note]:
        request = Note("run", "", {"jobs": [vars(job) for job in self._jobs]})
        return [request, Note("lock", "main@linux", self._lock(night).to_note()), *self._plans]

    def _measured(self, night: int, slower: int = 0) -> pa.Table:
        run, random, cases = self._run(night), np.random.default_rng(night), len(self.cases)
        values = self._rows["value"].to_numpy() * random.normal(1, 0.01, len(self._rows))
        if slower:
            values[:: slower * len(METRICS)] *= 1.2
        samples = self._rows["samples"].combine_chunks()
        spread = values[samples.value_parent_indices()] * random.normal(1, 0.02, len(samples.values))
        imprecisions = random.integers(100, size=cases).tolist()
        contexts = pa.array([f'{{"driver": "570.1", "imprecision": {one / 1e4}}}' for one in imprecisions])
        of_case = np.repeat(np.arange(cases), len(METRICS))
        return _replaced(
            self._rows,
            **{name: getattr(run, name) for name in ("timestamp", "label", "commit")},
            run_id=run.id,
            part=new_part(),
            environment=self._lock(night).id,
            code_hash="0123456789abcdef",
            value=pa.array(values),
            samples=pa.ListArray.from_arrays(samples.offsets, spread),
            context=contexts.take(of_case),
            duration=pa.array(random.uniform(1, 9, cases)[of_case]),
            measured_at=pa.array(int(run.timestamp.timestamp() * 1e6) + 1000 * of_case),
        )

    def _follow_up(self, store: Store, night: int) -> None:
        run, name = self._run(night), f"f{night:05}"
        notes = [
            Note("judged", run.id, {"rows": len(self._rows), "new": [], "grown": [], "recovered": [], "refuted": []})
        ]
        if night % NIGHTS_TO_A_RELEASE == 4:
            release, levels = self._run(night - 4), self._rows["value"].to_pylist()
            anchors = (Anchor(release.timestamp, release.id, level) for level in levels)
            notes.append(anchors_note(None, dict(zip(self._series, anchors, strict=True))))
        if not night:
            store.add(None, *notes)
            return
        runs = {"changed_at": run.timestamp, "good_run": run_id(night - 1), "bad_run": run.id}
        moved = self._series[:: len(METRICS)][5 * night % len(self.cases) :][:5]
        changes = tuple(Change(series=series, before=0.008, after=0.01, unit="s", **runs) for series in moved)
        finding = Finding(id=name, kind="regression", raised_at=run.timestamp, raised_run=run.id, changes=changes)
        store.add(None, *notes, finding_note(finding))
        for note in (sending_note(name, [f"finding:{name}"]), sent_note(name, None)):
            store.add(None, replace(note, written_at=run.timestamp))
        if night < self._nights - 1 - OPEN_FINDINGS:
            record_decision(store, finding, Decision(action="accept", by="benchmark", at=run.timestamp, reason="known"))


def _replaced(table: pa.Table, **columns: object) -> pa.Table:
    """Each column is an array, or one value for every row."""
    for name, values in columns.items():
        field = table.schema.field(name)
        array = values if isinstance(values, pa.Array) else pa.repeat(pa.scalar(values, field.type), len(table))
        table = table.set_column(table.schema.get_field_index(name), field, array.cast(field.type))
    return table
