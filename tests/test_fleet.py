"""The deployed flows on a real server, real workers and S3, and what goes wrong at night."""

import json
import os
import shutil
import signal
import subprocess
import threading
from collections import Counter
from datetime import timedelta
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from uuid import uuid4

import pytest

from fleet_support import PASSWORD, PATIENCE, Fleet, is_alive
from nightbench.records import SETUP, now
from nightbench.runner.coverage import coverage, troubles
from nightbench.runner.troubles import recent_troubles
from nightbench.store import Store
from nightbench.store.findings import load_findings
from support import built_in_python, commit, nightbench, write

pytestmark = pytest.mark.xdist_group("fleet")

SLACK_TOKEN = "xoxb-for-nobody"
SUITE = """
    import json, os, pathlib, time
    from nightbench import benchmark
    from beside import STEP_SECONDS

    @benchmark(params={"n": [1, 2, 3, 4]})
    def wait(n, options):
        import lib
        seen = pathlib.Path(options["seen"])
        facts = {"n": n, "pid": os.getpid(), "file": __file__, "lib": lib.VERSION, "variables": dict(os.environ)}
        (seen / f".{os.getpid()}").write_text(json.dumps(facts))
        (seen / f".{os.getpid()}").rename(seen / f"{time.time_ns()}.json")
        while (seen / "hold").exists() and len(list(seen.glob("*.json"))) >= int((seen / "hold").read_text()):
            time.sleep(0.05)
        assert n != options.get("breaks"), "the benchmark's own failure"
        return lambda: time.sleep(STEP_SECONDS)
"""
XLA_SUITE = """
    import torch, torch_xla
    from nightbench import benchmark

    @benchmark
    def matmul():
        a = torch.ones(32, 32, device=torch_xla.device())
        return lambda: a @ a
"""
COSTS_SUITE = """
    import lib
    from nightbench import Metric, Step, benchmark

    @benchmark
    def work():
        return Step(lambda: None, metrics=lambda _: [Metric("energy", getattr(lib, "COST", 1), "J")])
"""
SUITES = {
    "on_gpu": 'worker = "gpu"',
    "on_h100": 'worker = "H100 + gpu"',
    "on_tpu": 'worker = "tpu"',
    "on_each": 'worker = ["tpu", "gpu+h100"]\nparams.n = [1, 2]\noptions.breaks = 2',
    "needs_cuda": 'worker = "gpu+h100"\ndevice = "cuda"',
    "on_nobody": 'worker = "a100"',
    "on_small": 'worker = "small"',
    "here": "params.n = [1]",
}


def configure(fleet, confirm=False, **settings):
    settings = {"poll": 0.5, "retry_delay": 0.1, "worker_wait": PATIENCE, "lost_after": PATIENCE} | settings
    settings.setdefault("schedule", f"30 2 1 {(now().month + 5) % 12 + 1} *")  # months away
    text = f'store = "{fleet.s3.url}"\n[project]\nrepo = "../lib"\nref = "main"\n[environments.bare]\n[fleet]\n'
    text += "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
    text += '[fleet.commit]\nsuites = ["on_tpu", "on_h100"]\ndevice = "tpu"\npattern = "n=1"\n'
    text += f"[compare]\nconfirm = {json.dumps(confirm)}\n"  # noise would have cases measured again
    text += '[detect]\nignore_metrics = ["latency", "*time", "*memory"]\n'
    text += '[suites.costs]\nsource = "benchmarks/costs.py"\nworker = "tpu"\nbudget = 0.01\n'
    text += '[suites.xla_case]\nsource = "benchmarks/xla_case.py"\nworker = "tpu"\nsamples = 3\n'
    for name, keys in SUITES.items():
        text += f'[suites.{name}]\nsource = "benchmarks/waits.py"\nsamples = 3\nbudget = 0.05\n{keys}\n'
        text += f'options.seen = "{fleet.root / "seen"}"\n'
    write(fleet.folder / "nightbench.toml", text)


@pytest.fixture(scope="module")
def running_fleet(tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("fleet"))
    try:
        commit(fleet.root / "control" / "lib", {"lib.py": "VERSION = 1"})
        write(fleet.folder / "benchmarks/waits.py", SUITE)
        write(fleet.folder / "benchmarks/beside.py", "STEP_SECONDS = 0.001")
        write(fleet.folder / "benchmarks/xla_case.py", XLA_SUITE)
        write(fleet.folder / "benchmarks/costs.py", COSTS_SUITE)
        configure(fleet, lost_after=1, outage=1)  # for the automation, which is deployed now
        fleet.start_server()
        fleet.until(fleet.answers)
        fleet.command("deploy")
        fleet.silent = fall_silent(fleet)  # its 91 s pass during the other tests
        fleet.start_worker("h100", "gpu", "h100", SLACK_BOT_TOKEN=SLACK_TOKEN)
        fleet.start_worker("gpu", "gpu")
        fleet.start_worker("tpu", "tpu", PREFECT_WORKER_QUERY_SECONDS="3600")  # so events alone bring it its work
        hourly = fleet.deployment("watchdog")  # it would come at a different point of each run of the tests
        fleet.api(f"/deployments/{hourly['id']}/schedules/{hourly['schedules'][0]['id']}", {"active": False}, "PATCH")
        yield fleet
    finally:
        fleet.close()


def fall_silent(fleet):
    """A flow run that sends one heartbeat, as if its machine then died."""
    flow = fleet.api("/flows/", {"name": "silent"})["id"]
    silent = fleet.api("/flow_runs/", {"flow_id": flow, "state": {"type": "RUNNING"}})["id"]
    heartbeat = {
        "id": str(uuid4()),
        "event": "prefect.flow-run.heartbeat",
        "occurred": now().isoformat(),
        "resource": {"prefect.resource.id": f"prefect.flow-run.{silent}"},
        "related": [{"prefect.resource.role": "tag", "prefect.resource.id": "prefect.tag.fleet:nightbench"}],
    }
    fleet.api("/events", [heartbeat])
    return silent


@pytest.fixture
def fleet(running_fleet, monkeypatch):
    fleet = running_fleet
    fleet.s3.use(monkeypatch)
    shutil.rmtree(fleet.root / "seen", ignore_errors=True)
    (fleet.root / "seen").mkdir()
    configure(fleet)
    for name in {"h100", "gpu", "tpu"} - fleet.processes.keys():
        fleet.start(name)
    fleet.until(lambda: fleet.online("gpu") == {"gpu", "h100"} and fleet.online("tpu") and fleet.online("gpu+h100"))
    yield fleet
    release(fleet)
    # Whatever happened, nothing is left running, and no pool is blocked.
    fleet.until(lambda: not fleet.flow_runs("work", "SCHEDULED", "PENDING", "RUNNING", "CANCELLING"))
    fleet.until(lambda: not any(is_alive(case["pid"]) for case in begun(fleet)))


def begun(fleet):
    """What each benchmark process saw, in the order of their starts."""
    return [json.loads(file.read_text()) for file in sorted((fleet.root / "seen").glob("*.json"))]


def home_of(case):
    return Path(case["variables"]["HOME"]).name


def hold_at(fleet, count):
    """Cases wait in their set-up once this many have begun."""
    write(fleet.root / "seen" / "hold", str(count))


def await_held(fleet, count):
    return fleet.until(lambda: len(begun(fleet)) >= count and begun(fleet))[count - 1]


def release(fleet):
    (fleet.root / "seen" / "hold").unlink(missing_ok=True)


def stored(records):
    """How often each case was stored, counting superseded attempts too."""
    return Counter(result.case.params["n"] for result in records.results if result.case.benchmark != SETUP)


def troubles_of(fleet, records):
    found = recent_troubles(Store(fleet.s3.url), records.run.timestamp)
    return {one.kind: one.message for one in found if one.run_id == records.run.id}


EACH_ONCE = {1: 1, 2: 1, 3: 1, 4: 1}


def test_suites_reach_their_own_workers_and_one_run_holds_all(fleet):
    hold_at(fleet, 1)
    flow_run = fleet.run("nightly", suites=["on_gpu", "on_tpu", "here"])
    # Both GPU workers, the TPU worker and the flow's own machine are each in a case at the same moment.
    await_held(fleet, 4)
    assert sorted(map(home_of, begun(fleet))) == ["control", "gpu", "h100", "tpu"]
    release(fleet)
    fleet.await_state(flow_run, "COMPLETED")

    records = fleet.records(flow_run)
    assert Counter((one.case.suite, one.worker, one.device, one.status) for one in records.results) == {
        ("on_gpu", "gpu", "cpu", "ok"): 4,
        ("on_tpu", "tpu", "cpu", "ok"): 4,
        ("here", "", "cpu", "ok"): 1,
    }
    homes = Counter(map(home_of, begun(fleet)))
    assert (homes["gpu"] + homes["h100"], homes["tpu"]) == (4, 4)
    assert len({result.environment for result in records.results}) == 1
    assert len({json.dumps(note.body) for note in records.notes if note.kind == "lock"}) == 1
    assert "9 cases measured" in fleet.artifact(flow_run)
    for case in begun(fleet):
        assert case["lib"] == 1
        assert Path(case["file"]).is_relative_to(fleet.root / home_of(case))
        assert not [name for name in case["variables"] if name.startswith(("PREFECT_", "AWS_", "SLACK_"))]
        for secret in (PASSWORD, SLACK_TOKEN, fleet.s3.variables["AWS_SECRET_ACCESS_KEY"]):
            assert secret not in json.dumps(case)


def test_the_run_says_what_is_missing_and_why(fleet):
    configure(fleet, worker_wait=8)
    flow_run = fleet.run("nightly", suites=["on_each", "needs_cuda", "on_nobody"])
    fleet.await_state(flow_run, "FAILED")

    records = fleet.records(flow_run)
    assert troubles(records) == [
        "on_each@tpu: 1 of 2 cases broke",
        "on_each@gpu+h100: 1 of 2 cases broke",
        "needs_cuda@gpu+h100: The suite needs the device 'cuda', and this machine has none.",
        "on_nobody@a100: No worker of the kind 'a100' came in 8 s. Start one: nightbench worker --tag a100",
    ]
    assert troubles_of(fleet, records).keys() == {"broken", "setup", "no_worker"}
    # Neither the benchmark's own failure nor the lack of a device was tried again.
    assert sorted((home_of(case), case["n"]) for case in begun(fleet)) == [
        ("h100", 1),
        ("h100", 2),
        ("tpu", 1),
        ("tpu", 2),
    ]
    assert sum(result.case.suite == "needs_cuda" for result in records.results) == 1
    with Store(fleet.s3.url).connect() as connection:
        assert not connection.execute(f"FROM missing WHERE run_id = '{records.run.id}'").fetchall()


def test_a_mistake_in_the_configuration_is_reported_with_the_deployed_settings(fleet):
    write(fleet.folder / "nightbench.toml", "[fleet")
    flow_run = fleet.run("nightly")
    fleet.until(lambda: fleet.artifact(flow_run))

    [trouble] = [one for one in recent_troubles(Store(fleet.s3.url), now() - timedelta(1)) if flow_run in one.id]
    assert trouble.kind == "failed"
    assert "nightbench.toml" in trouble.message


def test_a_killed_workers_case_goes_to_another(fleet):
    configure(fleet, lost_after=3)
    hold_at(fleet, 3)
    flow_run = fleet.run("nightly", suites=["on_gpu"])
    held = await_held(fleet, 3)
    fleet.end(home_of(held))
    fleet.until(lambda: not is_alive(held["pid"]))
    release(fleet)
    fleet.await_state(flow_run, "COMPLETED")

    assert stored(fleet.records(flow_run)) == EACH_ONCE
    assert Counter(case["n"] for case in begun(fleet)) == EACH_ONCE | {held["n"]: 2}
    [(kind, message)] = troubles_of(fleet, fleet.records(flow_run)).items()
    assert kind == "worker_lost"
    assert message.endswith(f"@{home_of(held)} went offline during on_gpu@gpu. Its work was sent again.")


def test_killed_flow_processes_resume_from_the_stored_cases(fleet):
    hold_at(fleet, 2)
    flow_run = fleet.run("nightly", suites=["on_tpu"])
    held = await_held(fleet, 2)
    hold_at(fleet, 1)
    os.kill(int(fleet.flow_runs("work", "RUNNING")[0]["infrastructure_pid"]), signal.SIGKILL)  # the worker's
    fleet.until(lambda: not is_alive(held["pid"]))
    held = await_held(fleet, 3)
    os.kill(int(fleet.flow_run(flow_run)["infrastructure_pid"]), signal.SIGKILL)  # the night's
    fleet.until(lambda: not is_alive(held["pid"]))  # the resumed flow stops what the dead one had sent
    release(fleet)
    fleet.await_state(flow_run, "COMPLETED")

    records = fleet.records(flow_run)
    assert stored(records) == EACH_ONCE
    assert [case["n"] for case in begun(fleet)].count(begun(fleet)[0]["n"]) == 1
    assert not troubles_of(fleet, records)


def test_a_cancelled_run_keeps_its_cases_and_lists_the_rest(fleet):
    hold_at(fleet, 3)
    flow_run = fleet.run("nightly", suites=["on_tpu", "on_nobody"])
    held = await_held(fleet, 3)
    fleet.api(f"/flow_runs/{flow_run}/set_state", {"state": {"type": "CANCELLING"}})
    fleet.await_state(flow_run, "CANCELLED")
    fleet.until(lambda: not is_alive(held["pid"]))
    artifact = fleet.until(lambda: fleet.artifact(flow_run))

    records = fleet.records(flow_run)
    assert stored(records) == {case["n"]: 1 for case in begun(fleet)[:2]}
    assert troubles(records) == [
        "on_tpu@tpu: 2 of 4 planned cases have no outcome: The nightly flow was cancelled.",
        "on_nobody@a100: The nightly flow was cancelled.",
    ]
    assert held["n"] in [case.params["n"] for case in coverage(records)[0].missing]
    assert list(troubles_of(fleet, records)) == ["cancelled"]
    assert "2 missing" in artifact


def test_a_result_waits_for_a_store_that_is_briefly_unreachable(fleet):
    hold_at(fleet, 2)
    flow_run = fleet.run("nightly", suites=["on_tpu"])
    await_held(fleet, 2)
    fleet.s3.stop()
    try:
        release(fleet)
        fleet.until(lambda: "cannot be reached" in fleet.log("tpu"))
    finally:
        fleet.s3.start()
    fleet.await_state(flow_run, "COMPLETED")

    assert stored(fleet.records(flow_run)) == Counter(case["n"] for case in begun(fleet)) == EACH_ONCE


def test_a_full_disk_is_named_and_loses_nothing(fleet):
    configure(fleet, outage=1, retries=1)
    cache = fleet.root / "small" / ".cache"
    cache.mkdir(parents=True)
    on_small_disk = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o size=64m none {cache} && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*on_small_disk, "true"], capture_output=True).returncode:
        pytest.skip("a small disk needs user namespaces")
    fleet.start_worker("small", "small", before=on_small_disk)
    hold_at(fleet, 3)
    flow_run = fleet.run("nightly", suites=["on_small"])
    await_held(fleet, 3)
    with pytest.raises(OSError, match="No space left"):
        Path(f"/proc/{fleet.processes['small'].pid}/root{cache}/filler").write_bytes(bytes(65 << 20))
    release(fleet)
    fleet.await_state(flow_run, "FAILED")

    records = fleet.records(flow_run)
    assert stored(records) == {case["n"]: 1 for case in begun(fleet)[:2]}
    [trouble] = troubles(records)
    assert trouble.startswith("on_small@small: 2 of 4 planned cases have no outcome")
    assert "No space left on device" in trouble
    assert "@small)" in trouble
    assert fleet.end("small", signal.SIGTERM) == 0


def test_a_silent_flow_is_crashed_after_three_heartbeats(fleet):
    fleet.await_state(fleet.silent, "CRASHED")
    assert fleet.flow_run(fleet.silent)["total_run_time"] > 90


def test_runs_outlast_a_restart_of_the_server(fleet):
    hold_at(fleet, 1)
    deployed = fleet.run("nightly", suites=["on_tpu"])  # this flow dies with the server's control worker
    command = fleet.start("command", "nightly", "--suite", "on_h100", machine="control")  # this one lives
    await_held(fleet, 2)
    fleet.end("server")
    fleet.until(lambda: not fleet.answers())
    release(fleet)
    fleet.start_server()
    fleet.until(fleet.answers)

    assert command.wait(PATIENCE) == 0, fleet.log("command")
    assert "4 cases measured" in fleet.log("command")
    fleet.await_state(deployed, "COMPLETED")
    assert stored(fleet.records(deployed)) == EACH_ONCE
    assert len(begun(fleet)) == 8


def test_an_event_measures_the_merged_commit_on_the_chosen_devices(fleet):
    merged = commit(fleet.root / "control" / "lib", {"lib.py": "VERSION = 2"})
    commit(fleet.root / "control" / "lib", {"lib.py": "VERSION = 1"})
    event = {"event": "nightbench.commit", "resource": {"prefect.resource.id": "nightbench.nightbench"}}
    fleet.api("/events", [event | {"id": str(uuid4()), "occurred": now().isoformat(), "payload": {"commit": merged}}])
    flow_run = fleet.until(lambda: fleet.flow_runs("commit"))[0]["id"]
    fleet.await_state(flow_run, "COMPLETED")

    run = fleet.records(flow_run).run
    assert (run.origin, run.commit, run.branch) == ("commit", merged, "main")
    assert [(home_of(case), case["n"], case["lib"]) for case in begun(fleet)] == [("tpu", 1, 2)]


def test_a_queued_commit_outlasts_a_restart_of_its_worker(fleet):
    hold_at(fleet, 1)
    flow_run = fleet.command("commit", "--queue", "-k", "n=3").stdout.strip()
    await_held(fleet, 1)
    fleet.end("tpu")
    release(fleet)
    fleet.start("tpu")
    fleet.await_state(flow_run, "COMPLETED")

    records = fleet.records(flow_run)
    assert (records.run.origin, stored(records)) == ("commit", {3: 1})
    assert "@tpu was restarted" in troubles_of(fleet, records)["worker_lost"]


def test_a_regression_is_confirmed_and_bisected_on_its_worker(fleet):
    configure(fleet, confirm=True)
    fleet.await_state(fleet.run("nightly", suites=["costs"]), "COMPLETED")
    culprit = commit(fleet.root / "control" / "lib", {"lib.py": "VERSION = 1\nCOST = 2"})
    commit(fleet.root / "control" / "lib", {"README": "Innocent"})
    flow_run = fleet.run("nightly", suites=["costs"])
    fleet.await_state(flow_run, "COMPLETED")

    [finding] = [one for one in load_findings(Store(fleet.s3.url)) if one.changes[0].series.suite == "costs"]
    assert (finding.confirmed, [one.commit for one in finding.cause.culprits]) == (True, [culprit])
    assert {(one.purpose, one.worker) for one in fleet.records(flow_run).results} == {
        (purpose, "tpu") for purpose in ("tracking", "confirmation", "bisection")
    }


def test_after_downtime_only_the_newest_night_runs_and_pings_the_heartbeat(fleet):
    pings = []

    class Monitor(BaseHTTPRequestHandler):
        def do_GET(self):
            pings.append(self.path)
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Monitor) as monitor:
        threading.Thread(target=monitor.serve_forever, daemon=True).start()
        secret = fleet.api("/block_types/slug/secret", method="GET")["id"]
        schema = fleet.api("/block_schemas/filter", {"block_schemas": {"block_type_id": {"any_": [secret]}}})[0]["id"]
        block = {"name": "nightbench-nightbench-heartbeat-url", "block_type_id": secret, "block_schema_id": schema}
        url = f"http://127.0.0.1:{monitor.server_port}/ping"
        block = fleet.api("/block_documents/", block | {"data": {"value": url}})["id"]
        try:
            nights = pile_up_nights(fleet)
            fleet.await_state(nights[-1], "COMPLETED")
        finally:
            fleet.api(f"/block_documents/{block}", method="DELETE")
            monitor.shutdown()

    assert [fleet.flow_run(night)["state_name"] for night in nights] == ["Skipped", "Skipped", "Completed"]
    assert len(begun(fleet)) == 1
    assert pings == ["/ping"]


def pile_up_nights(fleet):
    """Have the scheduler make its last three runs, which are a year apart, all at once."""
    nightly = fleet.deployment("nightly")["id"]
    fleet.api("/work_pools/nightbench-control", {"is_paused": True}, "PATCH")
    fleet.api(f"/deployments/{nightly}", {"parameters": {"suites": ["here"]}}, "PATCH")
    past = {"start_time": (now() - timedelta(days=3 * 365)).isoformat(), "end_time": now().isoformat(), "min_runs": 3}
    fleet.api(f"/deployments/{nightly}/schedule", past)
    nights = sorted(fleet.flow_runs("nightly", "SCHEDULED"), key=lambda night: night["expected_start_time"])[:3]
    fleet.api("/work_pools/nightbench-control", {"is_paused": False}, "PATCH")
    return [night["id"] for night in nights]


def test_torch_xla_runs_on_the_tpu_worker_as_the_cpu(fleet):
    flow_run = fleet.run("nightly", suites=["xla_case"], python=built_in_python("torch29"))
    fleet.await_state(flow_run, "COMPLETED")

    [result] = fleet.records(flow_run).results
    assert (result.status, result.worker, result.device) == ("ok", "tpu", "cpu")
    assert "TPU" not in result.hardware


def test_deploying_again_updates_in_place(fleet):
    def census():
        return [
            sorted(one["name"] for one in fleet.api(f"/{kind}/filter", {}))
            for kind in ("work_pools", "deployments", "automations")
        ]

    before = census()
    schedule = f"15 3 2 {(now().month + 5) % 12 + 1} *"
    configure(fleet, schedule=schedule, timezone="europe/berlin")
    pools = json.loads(fleet.command("deploy", "--format", "json").stdout)

    assert census() == before
    assert {pool["kind"]: pool["workers"] for pool in pools}.items() >= {"control": 1, "gpu": 2, "a100": 0}.items()
    [saved] = [one["schedule"] for one in fleet.deployment("nightly")["schedules"]]
    assert (saved["cron"], saved["timezone"]) == (schedule, "Europe/Berlin")
    assert not fleet.deployment("watchdog")["schedules"][0]["active"]  # an operator's pause stays


def test_long_lists_are_read_whole_and_long_artifacts_are_cut(fleet):
    from prefect import get_client
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

    from nightbench.tasks.prefect_api import LONGEST_ARTIFACT, every, leave_artifact

    server = {PREFECT_API_URL: fleet.variables("control")["PREFECT_API_URL"], PREFECT_API_AUTH_STRING: PASSWORD}
    with temporary_settings(server), get_client(sync_client=True) as client:
        assert [pool.id for pool in every(partial(client.read_work_pools, limit=2))] == [
            pool.id for pool in client.read_work_pools()
        ]
        leave_artifact("long", "| a row |\n" * LONGEST_ARTIFACT, flow_run=fleet.silent)
    assert len(artifact := fleet.artifact(fleet.silent)) < LONGEST_ARTIFACT + 100
    assert "| a row |\n\nThe rest" in artifact
    with temporary_settings(server | {PREFECT_API_AUTH_STRING: "operator:mistyped"}):
        leave_artifact("refused", "Lost", flow_run=fleet.silent)
    assert fleet.artifact(fleet.silent) == artifact


def test_a_wrong_password_is_named(fleet):
    variables = fleet.variables("control") | {"PREFECT_API_AUTH_STRING": "operator:mistyped"}
    assert "PREFECT_API_AUTH_STRING" in nightbench("worker", "--tag", "cpu", env=variables, code=2).stderr
