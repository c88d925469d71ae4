"""The watchdog with only the store, the troubles that it records, and the fleet's settings and refusals."""

import asyncio
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest

from nightbench.config.fleet import CommitConfig, FleetConfig, kind_of
from nightbench.config.loading import load_config
from nightbench.errors import InputError
from nightbench.records import Case, Metric, Note, Result, Run, now
from nightbench.runner import machine
from nightbench.runner.closing import close_run
from nightbench.runner.coverage import plan_note, troubles
from nightbench.runner.merges import chosen_jobs, merged_revision
from nightbench.runner.runs import Job
from nightbench.runner.troubles import recent_troubles
from nightbench.runner.watching import note_schedule, watch
from nightbench.store.shared import SharedStore
from support import ROOT, commit, git, nightbench, write

LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)
CASES = [Case("waits", "wait", {"n": n}) for n in range(2)]


@pytest.fixture
def store(tmp_path):
    return SharedStore(str(tmp_path / ".nightbench"), 0)


def at(day, hour, minute=0):
    return datetime(2025, 3, day, hour, minute, tzinfo=UTC)


def measured(case, moment):
    return Result(case=case, hardware="cpu", status="ok", metrics=[Metric("latency", 1, "s")], measured_at=moment)


def night(store, moment, cases=2, *, origin="nightly", ended=True):
    run = Run(id=f"{moment:%d-%H%M}", timestamp=moment, origin=origin)
    notes = [("run", "", {"jobs": [{"suite": "waits", "worker": ""}]}), ("flow", "id", {})]
    notes.append(("plan", "waits", plan_note(Job("waits"), CASES).body))
    store.add(run, *(Note(*note, moment) for note in notes), *(measured(case, moment) for case in CASES[:cases]))
    if ended:
        close_run(store, run.id)
    return run


def kinds(store):
    return sorted(trouble.kind for trouble in recent_troubles(store, LONG_AGO))


def test_a_missed_night_is_recorded_once_after_its_grace(store):
    night(store, at(10, 2))
    night(store, at(11, 2), origin="commit")

    assert watch(store, FleetConfig(), at(11, 3, 59)) is None
    assert "No night has begun since 2025-03-11 02:00 UTC" in watch(store, FleetConfig(), at(11, 4, 1)).message
    [first] = recent_troubles(store, LONG_AGO)
    watch(store, FleetConfig(), at(11, 9))
    assert recent_troubles(store, LONG_AGO) == [first]


def test_a_late_night_does_not_hide_the_next_ones_absence(store):
    night(store, at(10, 9))
    assert watch(store, FleetConfig(), at(10, 10)) is None
    assert watch(store, FleetConfig(), at(11, 5)).kind == "missed"


def test_the_schedule_follows_its_time_zone_and_its_days(store):
    weekdays = FleetConfig(schedule="0 22 * * 1-5", timezone="America/New_York")
    night(store, at(8, 3))  # Friday's; the clocks go forward on the 9th

    assert watch(store, weekdays, at(11, 3, 59)) is None
    assert "2025-03-10 22:00 EDT" in watch(store, weekdays, at(11, 4, 1)).message


def test_the_deployed_schedule_is_found_in_the_store_and_starts_then(store):
    note_schedule(store, FleetConfig(schedule="0 2 * * 0"))

    assert watch(store, FleetConfig(), now()) is None
    assert "02:00" in watch(store, FleetConfig(), now() + timedelta(days=8)).message


def test_an_empty_night_is_trouble_but_not_while_it_may_be_building(store):
    run = night(store, at(10, 2), cases=0, ended=False)
    assert watch(store, FleetConfig(), at(10, 5)) is None
    close_run(store, run.id)

    assert watch(store, FleetConfig(), at(10, 5)).kind == "empty"
    assert kinds(store) == ["empty", "incomplete"]


def test_a_run_that_fell_silent_is_closed_and_a_resumed_one_makes_that_good(store):
    run = night(store, at(10, 2), cases=1, ended=False)
    watch(store, FleetConfig(), at(10, 17))

    assert kinds(store) == ["crashed"]
    assert "1 of 2 planned cases have no outcome: The flow stopped" in troubles(store.read_run(run.id))[0]
    store.add(run, measured(CASES[1], now()))
    close_run(store, run.id)
    assert kinds(store) == []


def test_the_command_needs_only_the_store_and_is_silent_when_all_is_well(store):
    night(store, now() - timedelta(days=3))
    assert "No night has begun" in nightbench("watchdog", code=3).stderr
    assert kinds(store) == ["missed"]

    night(store, now())
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "nightbench", "watchdog"], capture_output=True)
    assert done.returncode == 0
    assert all(line.startswith(b"import time") and b"prefect." not in line for line in done.stderr.splitlines())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('schedule = "2am"', "fleet.schedule: '2am' is not a cron schedule"),
        ('schedule = "0 25 * * *"', "fleet.schedule.*hour"),
        ('timezone = "Europe/Berln"', "fleet.timezone.*Europe/Berlin"),
        ('name = "my fleet"', "fleet.name"),
        ('commit.suite = "a"', "fleet.commit.suite: unknown key. Did you mean 'suites'"),
    ],
)
def test_a_bad_setting_is_named(line, message):
    with pytest.raises(InputError, match=message):
        load_config(write("nightbench.toml", f"[fleet]\n{line}"))


def test_a_schedule_that_only_prefect_refuses_is_named_before_anything_is_deployed(store):
    from nightbench.deployments.definitions import deploy

    file = write("nightbench.toml", 'fleet.schedule = "0 2 * * 5L"')
    with pytest.raises(InputError, match=r"fleet\.schedule"):
        deploy(load_config(file), file)
    assert not Path(store.location).exists()


def test_a_kind_has_one_spelling():
    assert kind_of(" H100 + gpu") == "gpu+h100"
    with pytest.raises(InputError, match="not a worker's tag"):
        kind_of("gpu, h100")


@pytest.mark.parametrize(("tag", "device"), [("GPU", "cuda"), ("tpu", "tpu")])
def test_a_worker_refuses_a_tag_whose_hardware_it_lacks(tag, device, monkeypatch):
    if machine.slots(device):
        pytest.skip(f"this machine has a {tag}")
    monkeypatch.setenv("PREFECT_API_URL", "unused://")
    assert "--cpu-stands-in" in nightbench("worker", "--tag", tag, code=2).stderr


def test_only_loopback_is_served_without_a_password():
    from nightbench.deployments.serving import require_authentication

    for host in ("127.0.0.1", "::1", "localhost"):
        require_authentication(host, "")
    for host in ("0.0.0.0", "::", "", "bench.invalid"):
        require_authentication(host, "user:password")
        for password in ("", "user:"):
            with pytest.raises(InputError, match="PREFECT_SERVER_API_AUTH_STRING"):
                require_authentication(host, password)


def test_a_merge_is_measured_on_the_chosen_workers_and_devices():
    write("a.py", "")
    suites = {"both": 'worker = ["gpu+h100", "a100"]\ndevice = "cuda"', "xla": 'worker = "tpu"', "plain": ""}
    tables = "".join(f'[suites.{name}_]\nsource = "a.py"\n{keys}\n' for name, keys in suites.items())
    config = load_config(write("nightbench.toml", tables))
    jobs = [Job("both_", "gpu+h100"), Job("both_", "a100"), Job("xla_", "tpu"), Job("plain_")]

    assert chosen_jobs(config, jobs, CommitConfig(workers="h100")) == jobs[:1]
    assert chosen_jobs(config, jobs, CommitConfig(device="cuda")) == jobs[:2]
    assert chosen_jobs(config, jobs, CommitConfig(device="cpu")) == jobs[3:]
    with pytest.raises(InputError, match="is for v5e"):
        chosen_jobs(config, jobs, CommitConfig(workers="v5e"))


def test_only_a_merged_commit_counts_towards_the_tracked_branch():
    merged = commit("lib", {"lib.py": ""})
    git("lib", "switch", "--quiet", "--create", "aside")
    commit("lib", {})
    config = load_config(write("nightbench.toml", '[project]\nrepo = "lib"\nref = "main"'))

    assert [merged_revision(config, ref).ref for ref in (None, merged, "aside")] == ["main", "main", "aside"]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
@pytest.mark.parametrize("service", ["server", "worker"])
def test_systemd_accepts_the_service_files(service):
    text = (ROOT / f"deployments/nightbench-{service}.service").read_text()
    unit = write(f"{service}.service", text.replace("/opt/nightbench/bin/nightbench", sys.executable))
    done = subprocess.run(["systemd-analyze", "verify", Path.cwd() / unit], capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if str(unit) in line]) == (0, [])


@pytest.mark.parametrize(
    ("origin", "status"), [("", 200), ("http://localhost:4200", 200), ("https://site.invalid", 403), ("null", 403)]
)
def test_a_server_without_a_password_refuses_other_websites(origin, status):
    from starlette.responses import Response

    from nightbench.deployments.application import refusing_websites

    async def post():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(refusing_websites(Response()))) as client:
            return await client.post("http://127.0.0.1/", headers={"Origin": origin} if origin else {})

    assert asyncio.run(post()).status_code == status
