"""Plays a month of tinyformer's history through nightbench, and checks what Slack was told.

It starts a Prefect server, two workers and a stand-in for Slack, all on loopback, and keeps its files in FOLDER.
It exits with 1 unless every planted event was reported once, with its cause, and nothing else was.
"""

import argparse
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import month
from project import Project
from slack_server import TOKEN, SlackServer

NIGHTBENCH = [sys.executable, "-m", "nightbench"]
SETTINGS = """
[slack]
api_url = "{slack}"

[compare]
same_within = "15%"   # clears a shared CPU's many unlucky nights in half the time

[fleet]
schedule = "0 0 29 2 *"   # hardly ever, since the rehearsal starts each night itself
lost_after = 10
retry_delay = 1
"""
# For this watchdog a night is due every minute.
WATCHDOG = """
store = "tinyformer/.nightbench"
slack.api_url = "{slack}"
fleet = {{schedule = "* * * * *", grace = 1}}
"""
NEIGHBOURS_FOR_EACH_CORE = 3
PATIENCE = 3600  # seconds; the first night downloads torch


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("The rehearsal is stuck. See the logs in its folder.")
        time.sleep(1)


class Rehearsal:
    def __init__(self, root: Path, stack: ExitStack) -> None:
        self.root, self.stack = root, stack
        self.slack = stack.enter_context(SlackServer())
        self.project = Project(root)
        with (self.project.folder / "nightbench.toml").open("a") as settings:
            settings.write(SETTINGS.format(slack=self.slack.api_url))
        (root / "watchdog.toml").write_text(WATCHDOG.format(slack=self.slack.api_url))
        self.reports: list[month.Report] = []
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, *arguments: str) -> subprocess.Popen[bytes]:
        with (self.root / f"{name}.log").open("a") as log:
            process = subprocess.Popen([*NIGHTBENCH, *arguments], cwd=self.project.folder, stdout=log, stderr=log)
        self.stack.callback(process.wait)
        self.stack.callback(process.terminate)
        self.processes[name] = process
        return process

    def run(self, *arguments: str, code: int = 0) -> None:
        if (got := self.start("commands", *arguments).wait()) != code:
            sys.exit(f"`nightbench {' '.join(arguments)}` exited with {got}, not {code}. See {self.root}/commands.log")

    def logged(self, name: str) -> str:
        if self.processes[name].poll() is not None:
            sys.exit(f"The process '{name}' has ended. See {self.root / name}.log")
        return (self.root / f"{name}.log").read_text()

    def start_fleet(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        for name in list(os.environ):  # your own server, store and Slack stay out of this
            if name.startswith(("PREFECT_", "SLACK_", "NIGHTBENCH_")) and not name.endswith(("_CACHE", "_LOCKS")):
                del os.environ[name]
        os.environ.update(
            DO_NOT_TRACK="1",
            PREFECT_HOME=str(self.root / "prefect"),
            PREFECT_API_URL=f"http://127.0.0.1:{port}/api",
            PREFECT_WORKER_HEARTBEAT_SECONDS="10",
            SLACK_BOT_TOKEN=TOKEN,
            NIGHTBENCH_SLACK_CHANNEL="#perf",
            no_proxy=f"127.0.0.1,{os.environ.get('no_proxy', '')}",
        )
        self.start("server", "server", "--port", str(port))
        wait_for(lambda: "Prefect is at" in self.logged("server"))
        self.run("deploy")
        print(f"Prefect is at http://127.0.0.1:{port}")
        for name in ("first", "second"):
            self.start_worker(name)

    def start_worker(self, name: str) -> None:
        self.start(name, "worker", "--tag", "cpu", "--name", name)
        joined = self.logged(name).count("works for the pool")
        wait_for(lambda: self.logged(name).count("works for the pool") > joined)

    def night(self, night: int) -> None:
        if night == month.NEVER_RAN:
            self.miss_the_night()
        elif night == month.KILLED_WORKER:
            self.nightly(meanwhile=self.kill_a_worker)
            self.start_worker("second")
        elif night == month.BUSY_NEIGHBOUR:
            with busy_neighbours():
                self.nightly()
        else:
            self.nightly()

    def nightly(self, meanwhile: Callable[[], None] | None = None) -> None:
        """Start the deployment, as its schedule would."""
        from prefect import get_client  # only now, since it reads the environment as it is imported

        self.began = time.monotonic()
        with get_client(sync_client=True) as client:
            deployment = client.read_deployment_by_name("nightly/nightbench")
            flow_run = client.create_flow_run_from_deployment(deployment.id)
            if meanwhile:
                meanwhile()
            wait_for(lambda: self.logged("server") and client.read_flow_run(flow_run.id).state.is_final())

    def kill_a_worker(self) -> None:
        begun = self.logged("second").count("Beginning")
        wait_for(lambda: self.logged("second").count("Beginning") > begun)
        self.processes["second"].kill()

    def miss_the_night(self) -> None:
        # A run counts for the nearest minute, so the last one has to be a minute and a half old.
        time.sleep(max(0, self.began + 95 - time.monotonic()))
        self.run("--config", str(self.root / "watchdog.toml"), "watchdog", code=3)

    def release(self, tag: str, code: int) -> None:
        self.project.git("tag", tag)
        self.run("release", tag, "--baseline", "v1.0", "--output", str(self.root / tag), code=code)

    @contextmanager
    def listening(self, night: int, title: str) -> Iterator[None]:
        """Print and keep what Slack hears meanwhile. A release's message is one report, as is each entry of another."""
        started, earlier = time.monotonic(), len(self.slack.messages)
        yield
        print(f"{title} ({time.monotonic() - started:.0f} s)")
        for message in self.slack.messages[earlier:]:
            header, *entries = message.paragraphs
            for text in ["\n".join([header, *entries])] if ": release " in header else entries:
                self.reports.append(month.Report(night, text))
                print(textwrap.indent(text, "  | "), end="\n\n")

    def play(self) -> None:
        self.start_fleet()
        for night in range(1, month.NIGHTS + 1):
            self.project.day(night)
            with self.listening(night, f"Night {night}"):
                self.night(night)
        with self.listening(month.FAILING_RELEASE, "Release"):
            self.release("v1.1-rc1", code=1)
        for fix in month.FIXES:
            self.project.edit(fix)
        with self.listening(month.PASSING_RELEASE, "Release, after the fix"):
            self.release("v1.1", code=0)


@contextmanager
def busy_neighbours() -> Iterator[None]:
    spin = [sys.executable, "-c", f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(100_000))"]
    with ExitStack() as stack:
        for _ in range(NEIGHBOURS_FOR_EACH_CORE * len(os.sched_getaffinity(0))):
            # Linux shares the cores among sessions first, so each needs its own.
            stack.callback(stack.enter_context(subprocess.Popen(spin, start_new_session=True)).kill)
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="a new folder")
    root = parser.parse_args().folder.resolve()
    if root.exists():
        parser.error(f"{root} exists already.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the fleet is stopped too
    with ExitStack() as stack:
        rehearsal = Rehearsal(root, stack)
        rehearsal.play()
    expected = month.expectations(rehearsal.project.planted)
    if faults := month.faults(expected, rehearsal.reports) + rehearsal.slack.violations:
        sys.exit("\n".join(faults))
    print(f"All {len(expected)} reports came once, and nothing else did.")
    print(f"To see the month: cd {rehearsal.project.folder} && nightbench report")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("The rehearsal was stopped.")
