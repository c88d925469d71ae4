"""What a run carries to workers, and the claims that divide its cases. No Prefect is needed for either."""

import io
import os
import shutil
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nightbench.config.loading import load_config
from nightbench.errors import InputError
from nightbench.records import Case, Result, now
from nightbench.runner import carrying
from nightbench.runner.carrying import carry, unpacked
from nightbench.runner.claims import Round, new_round
from nightbench.runner.coverage import troubles
from nightbench.runner.infrastructure import is_passing
from nightbench.runner.progress import Progress
from nightbench.runner.repository import Repository
from nightbench.runner.runs import Job, Request, begin_run, stored_lock
from nightbench.runner.sweep import measure_suite
from nightbench.store.shared import SharedStore
from support import commit, git, write
from tiny_wheels import make_wheel

JOB = Job("waits", "gpu")
SUITE = """
    from nightbench import benchmark

    @benchmark(params={"n": [1, 2, 3]})
    def wait(n):
        %s
        return lambda: None
"""
TABLE = '[suites.waits]\nsource = "benchmarks/waits.py"\nworker = "gpu"\nsamples = 3\nbudget = 0.05\n'


@pytest.fixture
def store(tmp_path):
    return SharedStore(str(tmp_path / "store"), 0)


def begun(store, settings="[environments.bare]\n", body="pass", table=TABLE):
    write("flow/benchmarks/waits.py", SUITE % body)
    config = load_config(write("flow/nightbench.toml", settings + table))
    return config, begin_run(config, store, "commit", Request(jobs=[JOB])).id


def carried_bytes(store, blob):
    with zipfile.ZipFile(io.BytesIO(store.get_blob(blob))) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_workers_measure_one_lock_without_the_flows_disk(store, tmp_path, monkeypatch):
    commit("flow/lib", {"lib.py": "VERSION = 7"})
    make_wheel("flow/wheels", "linked", "1.0")
    wheel = make_wheel("flow/my wheels", "named", "1.0")
    write("flow/benchmarks/helpers/sizes.py", "SIZE = 3")
    write("flow/data/table.txt", "rows")
    settings = f"""
        [project]
        repo = "lib"
        [fleet]
        files = "data/*.txt"
        [environments.own]
        requirements = ["linked", "my wheels/{wheel.name}"]
        find_links = "wheels"
    """
    body = (
        "import lib, linked, named, helpers.sizes; assert (lib.VERSION, open('data/table.txt').read()) == (7, 'rows')"
    )
    config, run_id = begun(store, settings, body)
    blob = carry(config, store, run_id)
    shutil.rmtree("flow")
    monkeypatch.setenv("UV_OFFLINE", "1")

    for machine, cases in (("first", [1]), ("second", [2, 3])):
        monkeypatch.setenv("NIGHTBENCH_CACHE", str(tmp_path / machine))
        with unpacked(store, blob) as there:
            measure_suite(there, store, run_id, JOB, Progress(), [Case("waits", "wait", {"n": n}) for n in cases])
        shutil.rmtree(tmp_path / machine)

    records = store.read_run(run_id)
    assert troubles(records) == []
    assert len({result.environment for result in records.results}) == 1
    assert f"{tmp_path}/flow/my%20wheels/" in stored_lock(records, "own").requirements


def test_history_is_packed_once_and_keeps_its_tags(store):
    first = commit("flow/lib", {"lib.py": "", "large.txt": os.urandom(100_000).hex()})
    git("flow/lib", "tag", "-a", "v1", "-m", "One")
    settings = '[project]\nrepo = "lib"\n[environments.bare]\n'
    config, run_id = begun(store, settings)
    carry(config, store, run_id)
    size = sum(blob.stat().st_size for blob in Path("store/blobs").iterdir())

    git("flow/lib", "switch", "--quiet", "--create", "aside")
    aside = commit("flow/lib", {"lib.py": "ASIDE = 1"})
    git("flow/lib", "switch", "--quiet", "main")
    second = commit("flow/lib", {"lib.py": "SECOND = 1"})
    config, run_id = begun(store, settings)
    blob = carry(config, store, run_id, [aside])

    assert sum(blob.stat().st_size for blob in Path("store/blobs").iterdir()) < size + 10_000
    assert carry(config, store, run_id) == blob
    with unpacked(store, blob) as there:
        repository = Repository(there.project.repo)
        assert [repository.resolve(ref).commit for ref in ("v1", aside, second)] == [first, aside, second]


def test_a_shallow_clone_is_carried(store, tmp_path):
    commit("whole", {"lib.py": "VERSION = 1"})
    head = commit("whole", {"lib.py": "VERSION = 2"})
    git(".", "clone", "--quiet", "--depth=1", f"file://{tmp_path}/whole", "flow/lib")
    config, run_id = begun(store, '[project]\nrepo = "lib"\n[environments.bare]\n')

    with unpacked(store, carry(config, store, run_id)) as there:
        Repository(there.project.repo).check_out(head, tmp_path / "tree")
    assert (tmp_path / "tree/lib.py").read_text() == "VERSION = 2"


def test_settings_travel_and_credentials_do_not(store):
    indexes = ["https://me:hunter2-hunter2@one.invalid/simple", "https://${WHO}:${INDEX_TOKEN}@two.invalid/simple"]
    write("flow/.env", "TOKEN=hunter2-hunter2")
    write("flow/benchmarks/keys.json", "hunter2-hunter2")
    write("flow/benchmarks/venv/pyvenv.cfg", "")
    write("flow/benchmarks/venv/library.py", "hunter2-hunter2")
    config, run_id = begun(store, f'[gate]\nmax_slowdown = "150%"\n[environments.own]\nextra_index = {indexes}\n')
    blob = carry(config, store, run_id)

    assert not [name for name, content in carried_bytes(store, blob).items() if b"hunter2" in content]
    with unpacked(store, blob) as there:
        assert there.environments["own"].extra_index == ["https://one.invalid/simple", indexes[1]]
        assert (there.gate, there.compare, there.detect) == (config.gate, config.compare, config.detect)
        assert there.suites["waits"].model_copy(update={"source": None}) == config.suites["waits"].model_copy(
            update={"source": None}
        )


def test_a_commands_script_travels(store):
    write("flow/tools/measure.sh", """printf 'benchmark,value,unit\\nsum,1,s\\n' > "$1"/out.csv""").chmod(0o755)
    table = '[suites.waits]\ncommand = "./tools/measure.sh {output_dir} # it\'s quick"\nworker = "gpu"\n'
    config, run_id = begun(store, table=table)
    blob = carry(config, store, run_id)
    shutil.rmtree("flow")

    with unpacked(store, blob) as there:
        assert measure_suite(there, store, run_id, JOB, Progress()) is None
    assert [result.case.benchmark for result in store.read_run(run_id).results] == ["sum"]


@pytest.mark.parametrize(
    ("settings", "table", "message"),
    [
        ("", 'env.HF_TOKEN = "abc"', "suites.waits.env.HF_TOKEN.*pass_env"),
        ('[fleet]\nfiles = ["absent/*"]\n', "", "fleet.files: 'absent/"),
        ('[fleet]\nfiles = ["large.bin"]\n', "", "large.bin is past that"),
    ],
)
def test_what_cannot_travel_is_refused(store, settings, table, message):
    config, run_id = begun(store, f"{settings}[environments.bare]\n", table=TABLE + table)
    with Path("flow/large.bin").open("wb") as large:
        large.truncate(carrying.MOST_BYTES + 1)
    with pytest.raises(InputError, match=message):
        carry(config, store, run_id)


def test_each_case_is_claimed_once_and_only_while_its_round_is_open(store):
    cases = [Case("waits", "wait", {"n": n}) for n in range(50)]
    with new_round(store, "run", JOB) as name, ThreadPoolExecutor(4) as pool:
        taken = pool.map(lambda claims: list(filter(claims.take, cases)), [Round(store, name) for _ in range(4)])
        assert Counter(case for share in taken for case in share) == dict.fromkeys(cases, 1)
        assert Round(store, name).are_valid()
        with new_round(store, "run", JOB):
            assert not Round(store, name).are_valid()


def test_the_longest_case_goes_first_and_one_that_was_lost_goes_last(store):
    short, long, lost, new = (Case("waits", "wait", {"n": n}) for n in range(4))
    _, run_id = begun(store)
    past = {short: 1, long: 9, lost: 20}
    results = [Result(case=one, hardware="x", status="ok", duration=past[one], measured_at=now()) for one in past]
    store.add(store.read_run(run_id).run, *results)
    with new_round(store, "run", JOB) as name:
        Round(store, name).take(lost)
    with new_round(store, "run", JOB) as name:
        claims = Round(store, name)
        assert claims.in_order([short, long, lost, new], claims.durations(store, "waits"), 1) == [
            new,
            long,
            short,
            lost,
        ]


def test_a_worker_stores_nothing_once_its_round_has_ended(store):
    config, run_id = begun(store)

    class Ending(Progress):
        def finished(self, result):
            store.release(store.claims(run_id))

    with new_round(store, run_id, JOB) as name:
        measure_suite(config, store, run_id, JOB, Ending(), claims=Round(store, name))
    assert len(store.read_run(run_id).results) == 1


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_case_that_meets_a_full_disk_stays_missing_for_another_attempt(store):
    config, run_id = begun(store, body="n == 1 and open('/dev/full', 'wb', 0).write(b'x')")

    assert is_passing(measure_suite(config, store, run_id, JOB, Progress()))
    [trouble] = troubles(store.read_run(run_id))
    assert "1 of 3 planned cases have no outcome: The disk of" in trouble
