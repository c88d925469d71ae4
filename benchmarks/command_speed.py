"""Times a night's own work, and every command and Python call that reads, with the peak of resident memory.

    python benchmarks/command_speed.py 40x30 10000x1000 [--s3] [--skip backtest] [--folder DIR]

A size is series by nights. Each step is a process of its own, timed with its start-up. A step that changes nothing is
repeated while it is quick, and its median counts. `--s3` puts the store in a local moto server, and counts requests.

The targets: `--help` within 0.3 s and any reading command within a second on the small store, a night's own work that
hardly grows with the nights, and at most about ten times the time and memory for ten times the data.
"""

import argparse
import logging
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from made_up_store import Nights, run_id

sys.path.append(str(Path(__file__).parents[1] / "tests"))

QUICK_SECONDS = 2
# A child inherits its parent's peak of memory, so its parent must be small.
LAUNCHER = """
import os, sys, time
started = time.perf_counter()
silent = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawn(sys.executable, sys.argv[1:], os.environ, file_actions=silent), 0)
print(time.perf_counter() - started, usage.ru_maxrss * 1024, os.waitstatus_to_exitcode(status))
"""
OPEN_STORE = """
from nightbench.config.loading import load_config
from nightbench.store.shared import SharedStore
config = load_config()
store = SharedStore(config.store, 0)
"""
SUITE = """
from nightbench import benchmark

@benchmark(params={"size": list(range(10))})
def total(size):
    return lambda: sum(range(size))
"""


class Step(NamedTuple):
    name: str
    arguments: list[str]  # Python's
    once: bool = False
    codes: tuple[int, ...] = (0,)


class Cost(NamedTuple):
    seconds: float
    memory: float
    requests: int


def command(name: str, line: str = "", **more) -> Step:
    return Step(name, ["-m", "nightbench", *shlex.split(line or name)], **more)


def task(name: str, module: str, function: str, arguments: str, then: str = "") -> Step:
    """What the nightly flow's task calls."""
    code = f"{OPEN_STORE}from nightbench.{module} import {function}\n{function}({arguments}){then}"
    return Step(f"night: {name}", ["-c", code], once=True)


def night_steps(nights: int) -> list[Step]:
    tonight = repr(run_id(nights - 1))
    return [
        task("aggregate", "runner.closing", "close_run", f"store, {tonight}", "; store.connect().close()"),
        task("summarise", "report.summary", "Summary", f"store, {tonight}", ".markdown()"),
        task("detect", "experiments.judging", "judge_run", f"config, store, {tonight}, lambda suspects: {{}}"),
        task("refresh the site", "report.site", "build_site", "config, store, f'{store.location}/site'"),
        task("gather Slack's news", "report.slack_news", "gather", "store, config.slack"),
    ]


def reading_steps(nights: int) -> list[Step]:
    newest = "SELECT suite, benchmark, params, metric, arg_max(value, timestamp) FROM results GROUP BY ALL"
    one_model = "nightbench.query(\"FROM results WHERE (params ->> 'model') = ? AND metric = 'latency'\", ['model_1'])"
    last = run_id(nights - 2)
    return [
        command("--help"),
        command("sql: count the results", "sql 'SELECT count(*) FROM results'"),
        command("sql: each series' newest value", f"sql '{newest}'"),
        command("sql: FROM missing", "sql 'FROM missing'"),
        command("sql: one run's samples", f"sql \"FROM samples WHERE run_id = '{last}'\" --format csv"),
        command("findings"),
        command("findings show", f"findings show f{nights - 2:05}"),
        command("findings accept", f"findings accept f{nights - 2:05} -m known --by benchmark", once=True),
        command("report, after that", "report", once=True),
        command("gate", f"gate {last} --baseline {run_id(nights - 3)}", codes=(0, 1, 3)),
        command("speedup"),
        command("speedup geomean"),
        command("slack preview"),
        command("watchdog", codes=(0, 3)),
        command("list", f"list --python {shlex.quote(sys.executable)}"),
        command("export --label", "export --label v0"),
        command("export, all as Parquet", "export --output results.parquet"),
        command("backtest"),
        Step("nightbench.query(), one model", ["-c", f"import nightbench; {one_model}"]),
        Step("nightbench.results()", ["-c", "import nightbench; nightbench.results()"]),
    ]


class Bucket(logging.Handler):
    """A local S3 that counts its requests, from the server's log."""

    def __init__(self) -> None:
        from fleet_support import LocalS3

        super().__init__()
        self.server, self.requests = LocalS3(), 0
        log = logging.getLogger("werkzeug")
        log.handlers, log.propagate = [self], False
        log.setLevel(logging.INFO)

    def emit(self, record: logging.LogRecord) -> None:
        self.requests += 1

    def upload(self, folder: Path, prefix: str) -> None:
        """Straight into the server's memory."""
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.s3.models import s3_backends

        for path in folder.rglob("*.parquet"):
            key = f"{prefix}/{path.relative_to(folder)}"
            s3_backends[DEFAULT_ACCOUNT_ID]["aws"].put_object("benchmarks", key, path.read_bytes())


class Project:
    """A folder with a configuration and a cache of its own, and a store that starts as the given files."""

    def __init__(self, folder: Path, size: str, bucket: Bucket | None) -> None:
        self._folder, self._size, self._bucket = folder, size, bucket
        folder.mkdir()
        (folder / "sums.py").write_text(SUITE)
        (folder / "nightbench.toml").write_text('[suites.sums]\nsource = "sums.py"\n')
        foreign = ("NIGHTBENCH_", "SLACK_", "AWS_", "PYTHONDONTWRITEBYTECODE")
        self._variables = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
        self._variables |= bucket.server.variables if bucket else {}
        self._variables |= {
            "NIGHTBENCH_STORE": f"s3://benchmarks/{size}" if bucket else str(folder / "store"),
            "NIGHTBENCH_CACHE": str(folder / "cache"),
            "NIGHTBENCH_LOCKS": str(folder / "locks"),
        }

    def receive(self, files: Path) -> None:
        if self._bucket:
            self._bucket.upload(files, self._size)
        else:
            shutil.copytree(files, self._folder / "store", dirs_exist_ok=True)

    def measure(self, step: Step, repeats: int) -> Cost:
        costs = [self._run(step)]
        while not step.once and len(costs) < repeats and costs[0].seconds < QUICK_SECONDS:
            costs.append(self._run(step))
        return Cost(*map(statistics.median_low, zip(*costs, strict=True)))

    def _run(self, step: Step) -> Cost:
        before = self._bucket.requests if self._bucket else 0
        line = [sys.executable, "-S", "-c", LAUNCHER, sys.executable, *step.arguments]
        done = subprocess.run(line, cwd=self._folder, env=self._variables, capture_output=True, text=True, check=True)
        seconds, memory, code = map(float, done.stdout.split())
        if code not in step.codes or "Traceback" in done.stderr:
            sys.exit(f"{step.name} failed:\n{done.stderr}")
        return Cost(seconds, memory, self._bucket.requests - before if self._bucket else 0)


def made_up(folder: Path, series: int, nights: int) -> tuple[Path, Path]:
    """The files of the past nights, and tonight's. They are made once."""
    past, tonight = folder / "past", folder / "tonight"
    if not tonight.exists():
        shutil.rmtree(past, ignore_errors=True)
        source = Nights(series, nights)
        source.write_past(past)
        source.write_tonight(tonight)
    return past, tonight


def time_size(size: str, scratch: Path, bucket: Bucket | None, options: argparse.Namespace) -> dict[str, str]:
    series, nights = map(int, size.split("x"))
    past, tonight = made_up((options.folder or scratch).absolute() / size, series, nights)
    project, cells = Project(scratch / f"project-{size}", size, bucket), {}

    def measure(steps: list[Step]) -> None:
        for step in (step for step in steps if not any(word in step.name for word in options.skip)):
            cost = project.measure(step, options.repeats)
            requests = f", {cost.requests} requests" if bucket else ""
            cells[step.name] = f"{cost.seconds:.2f} s, {cost.memory / 1e6:,.0f} MB{requests}"
            print(f"{size:12}{step.name:36}{cells[step.name]}", file=sys.stderr)

    project.receive(past)
    measure([command("no cache: the first query", "sql 'SELECT 1'", once=True)])
    measure([command("no site: report", "report", once=True)])
    project.receive(tonight)
    measure(night_steps(nights) + reading_steps(nights))
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sizes", nargs="*", default=["40x30", "1000x100", "10000x100", "1000x1000", "10000x1000"])
    parser.add_argument("--s3", action="store_true")
    parser.add_argument("--skip", action="append", default=[], metavar="TEXT", help="the steps with this in their name")
    parser.add_argument("--repeats", type=int, default=3, help="of each quick step that changes nothing")
    parser.add_argument("--folder", type=Path, help="keeps the made-up stores, to use them again")
    options = parser.parse_args()
    bucket = Bucket() if options.s3 else None
    with tempfile.TemporaryDirectory() as name:
        columns = {size: time_size(size, Path(name), bucket, options) for size in options.sizes}
    print(f"| Series × nights | {' | '.join(size.replace('x', ' × ') for size in columns)} |")
    print("|---" * (1 + len(columns)) + "|")
    for step in columns[options.sizes[0]]:
        print(f"| {step} | {' | '.join(cells[step] for cells in columns.values())} |")


if __name__ == "__main__":
    main()
