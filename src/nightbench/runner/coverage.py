"""What a run meant to measure, against what it did."""

from dataclasses import dataclass

from nightbench.records import BROKEN, SETUP, Case, Note, Result, encode_params
from nightbench.runner.runs import Job, Request
from nightbench.store import RunRecords

_MOST_BROKEN = 0.1


@dataclass(frozen=True)
class Coverage:
    job: Job
    planned: list[Case] | None  # None until the suite has listed its cases
    results: list[Result]
    setup: Result | None  # why the suite could not start or carry on

    @property
    def missing(self) -> list[Case]:
        done = {result.case for result in self.results}
        return [case for case in self.planned or () if case not in done]

    def having(self, *statuses: str) -> list[Result]:
        return [result for result in self.results if result.status in statuses]

    @property
    def unfinished(self) -> bool:
        return self.planned is None or bool(self.missing)

    @property
    def trouble(self) -> str | None:
        """Why this job makes the run incomplete."""
        if self.unfinished and self.setup and self.setup.status == "skipped":
            return None
        if self.planned is None:
            return self.setup.reason if self.setup else "it never started"
        if missing := self.missing:
            why = f": {self.setup.reason}" if self.setup else ""
            return f"{len(missing)} of {len(self.planned)} planned cases have no outcome{why}"
        broken, tried = len(self.having(*BROKEN)), len(self.having("ok", *BROKEN))
        return f"{broken} of {tried} cases broke" if broken > _MOST_BROKEN * tried else None


def plan_note(job: Job, cases: list[Case], side_by_side: str | None = None) -> Note:
    listed = [{"benchmark": case.benchmark, "params": encode_params(case.params)} for case in cases]
    return Note(
        "plan", job.key, {"suite": job.suite, "worker": job.worker, "cases": listed, "side_by_side": side_by_side}
    )


def planned_cases(records: RunRecords, job: Job) -> list[Case] | None:
    plan = records.note("plan", job.key)
    return plan and [Case.decode(job.suite, entry["benchmark"], entry["params"]) for entry in plan["cases"]]


def coverage(records: RunRecords) -> list[Coverage]:
    by_job: dict[Job, list[Result]] = {}
    for result in records.tracked():
        by_job.setdefault(Job(result.case.suite, result.worker), []).append(result)
    return [
        Coverage(
            job,
            planned_cases(records, job),
            [result for result in by_job.get(job, ()) if result.case.benchmark != SETUP],
            next((one for one in by_job.get(job, ()) if one.case.benchmark == SETUP and one.status != "ok"), None),
        )
        for job in Request.of(records).jobs
    ]


def coverage_of(records: RunRecords, job: Job) -> Coverage:
    return next(one for one in coverage(records) if one.job == job)


def troubles(records: RunRecords) -> list[str]:
    """Why the run is incomplete, a line each. Empty if it is not."""
    jobs = coverage(records)
    found = [f"{one.job.key}: {trouble}" for one in jobs if (trouble := one.trouble)]
    if not found and not any(one.having("ok") for one in jobs):
        pattern = Request.of(records).pattern
        if pattern and not any(one.planned for one in jobs):
            return [f"No case of the {records.run.profile} profile matches '{pattern}'. See `nightbench list`."]
        return ["Nothing was measured."]
    return found
