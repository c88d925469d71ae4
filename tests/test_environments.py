"""Real uv, with wheels and repositories that the tests make, so that no index is needed."""

import base64
import json
import shutil
import subprocess
import sys
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from nightbench.config.loading import load_config
from nightbench.paths import cache_folder
from nightbench.runner.environments import Environments
from nightbench.runner.infrastructure import is_passing
from nightbench.runner.processes import Failure
from nightbench.runner.runs import Job, Request, begin_run, lock_for
from nightbench.runner.shelf import Shelf
from support import NIGHTBENCH, commit, git, nightbench, sql, write
from tiny_wheels import make_wheel

SUITE = """
import importlib, importlib.util
from nightbench import *

@benchmark
def versions():
    assert not importlib.util.find_spec("duckdb"), "the controller's packages have leaked in"
    found = [importlib.import_module(name) for name in ("dep", "lib") if importlib.util.find_spec(name)]
    return Step(lambda: None, metrics=lambda _: [Metric(one.__name__, one.VALUE, "count") for one in found])
"""


@pytest.fixture(autouse=True)
def no_index(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("UV_DEFAULT_INDEX", tmp_path_factory.mktemp("index").as_uri())


def configure(top="", environment='requirements = ["dep"]\nfind_links = "wheels"'):
    write("suite.py", SUITE)
    write("nightbench.toml", f'{top}\n[environments.main]\n{environment}\n[suites.s]\nsource = "suite.py"\nsamples = 1')


def publish(version, folder="wheels"):
    return make_wheel(folder, "dep", version, f"VALUE = {version[0]}")


def seen(metric):
    return [row["value"] for row in sql(f"FROM results WHERE metric = '{metric}' ORDER BY timestamp")]


def built():
    return sorted(cache_folder("environments").glob("[!.]*"))


def test_a_new_release_is_seen_and_the_old_lock_can_be_rebuilt():
    configure()
    publish("1.0")
    nightbench("run")
    (first,) = built()
    assert list(first.rglob("dep.*.pyc"))
    publish("2.0")
    publish("3.0rc1")
    nightbench("run")
    shutil.rmtree(first)
    old = sql("FROM environments ORDER BY requirements")[0]
    assert old["requirements"] == "dep==1.0"
    nightbench("run", "--from-run", old["run_id"])
    assert seen("dep") == [1, 2, 1]


def test_a_lock_that_cannot_be_rebuilt_is_not_substituted():
    configure()
    old = publish("1.0")
    nightbench("run")
    publish("2.0")
    old.unlink()
    shutil.rmtree(built()[0])
    failed = nightbench("run", "--from-run", sql("FROM runs")[0]["run_id"], code=3)
    assert "dep==1.0" in failed.stderr
    assert seen("dep") == [1]


def test_a_private_index_with_prereleases_and_no_stored_password(monkeypatch):
    class Private(SimpleHTTPRequestHandler):
        def send_head(self):
            if self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:hunter2').decode()}":
                return super().send_head()
            return self.send_error(401)

    for version in ("1.0", "3.0rc1"):
        publish(version, "index/in-the-path/dep")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Private, directory=Path("index").absolute())) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("INDEX_LOGIN", "me:hunter2")
        index = f"http://${{INDEX_LOGIN}}@127.0.0.1:{server.server_port}/${{INDEX_KEY}}"
        monkeypatch.setenv("INDEX_KEY", "in-the-path")
        configure(environment=f'requirements = ["dep"]\nprerelease = true\nextra_index = "{index}"')
        try:
            nightbench("run")
        finally:
            server.shutdown()
    assert seen("dep") == [3]
    assert not any(secret in json.dumps(sql("FROM notes")) for secret in ("hunter2", "in-the-path"))


@pytest.mark.parametrize("as_url", [False, True])
def test_the_project_is_measured_at_a_revision_and_its_tree_is_untouched(as_url, tmp_path):
    publish("1.0")
    first = commit("repo", {"lib.py": "VALUE = 1", "requires.txt": "dep"})
    second = commit("repo", {"lib.py": "VALUE = 2"})
    git("repo", "tag", "--annotate", "--message", "Two", "v2")
    third = commit("repo", {"lib.py": "VALUE = 3"})
    write("repo/lib.py", "VALUE = 99")
    before = {path: path.read_bytes() for path in Path("repo").rglob("*") if path.is_file()}
    configure(f'[project]\nrepo = "{(tmp_path / "repo").as_uri() if as_url else "repo"}"', 'find_links = "wheels"')
    for options in ([], ["--ref", "v2"], ["--ref", first[:8]]):
        nightbench("run", *options)
    assert (seen("lib"), seen("dep")) == ([3, 2, 1], [1, 1, 1])
    runs = [(run["commit"], run["branch"]) for run in sql("FROM runs ORDER BY timestamp")]
    assert runs == [(third, "main"), (second, "v2"), (first, first[:8])]
    assert len(built()) == 1
    assert before == {path: path.read_bytes() for path in Path("repo").rglob("*") if path.is_file()}
    assert "no branch, tag or commit 'nope'" in nightbench("run", "--ref", "nope", code=2).stderr


def test_the_installed_project_wins_over_the_working_tree():
    commit(".", {"lib.py": "VALUE = 1"})
    write("lib.py", "VALUE = 99")
    configure('[project]\nrepo = "."', "")
    nightbench("run")
    assert seen("lib") == [1]


def test_a_failed_build_is_recorded_and_other_suites_still_run():
    write("suite.py", SUITE)
    write(
        "nightbench.toml",
        """
        environments.bad = {requirements = ["dep"], find_links = "wheels"}
        environments.elsewhere = {requirements = ["dep"], platforms = ["plan9-mips"]}
        environments.good = {}
        suites.a = {source = "suite.py", environment = "bad", samples = 1}
        suites.b = {source = "suite.py", environment = "elsewhere"}
        suites.c = {source = "suite.py", environment = "good", samples = 1}
        """,
    )
    Path("wheels").mkdir()
    nightbench("run", code=3)
    query = "SELECT suite, status, reason FROM results WHERE metric = 'latency' ORDER BY suite"
    rows = sql(query)
    assert [row["status"] for row in rows] == ["failed", "skipped", "ok"]
    assert "dep was not found" in rows[0]["reason"]
    publish("1.0")
    nightbench("run", "--resume", "last")
    assert [row["status"] for row in sql(query)] == ["ok", "skipped", "ok"]


def test_a_project_that_does_not_build_gives_the_reason():
    commit("repo", {"lib.py": "def broken(:"})
    configure('[project]\nrepo = "repo"', "")
    assert "SyntaxError" in nightbench("run", code=3).stderr


def test_concurrent_callers_share_one_build():
    configure()
    publish("1.0")
    runs = [subprocess.Popen([*NIGHTBENCH, "run"]) for _ in range(3)]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert (seen("dep"), len(built())) == ([1, 1, 1], 1)


def test_pruning_spares_what_is_in_use_or_kept():
    configure("keep_environments = 1")
    environments = Environments(load_config())

    def next_lock(version):
        publish(version)
        return environments.resolve("main", None, fresh=True)

    def python_of(lock):
        with environments.built(lock) as environment:
            return environment.python

    kept = next_lock("1.0")
    environments.keep(kept, "release 1")
    pythons = [python_of(kept)]
    with environments.built(next_lock("2.0")) as in_use:
        pythons += [in_use.python, python_of(next_lock("3.0")), python_of(next_lock("4.0"))]
    assert [python.exists() for python in pythons] == [True, True, False, True]
    shutil.rmtree("wheels")
    subprocess.run([python_of(kept), "-c", "import dep; assert dep.VALUE == 1"], check=True)


def test_only_the_newest_that_were_kept_for_a_purpose_stay_and_not_forever(monkeypatch):
    shelf = Shelf("things", 0)

    def left():
        shelf.prune()
        return sorted(path.name for path in shelf.root.glob("[!.]*"))

    for key in "abcad":
        with shelf.using(key, lambda folder: None):
            shelf.pin(key, "release", 2)
    assert left() == ["a", "d"]
    later = time.time() + 400 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    assert left() == []


@pytest.mark.parametrize(("status", "passes"), [(503, True), (429, True), (401, False), (404, False)])
def test_an_overloaded_index_is_worth_another_try(status, passes, monkeypatch):
    class Refusing(SimpleHTTPRequestHandler):
        def send_head(self):
            self.send_error(status)

    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        configure(environment=f'requirements = ["dep"]\nextra_index = "http://127.0.0.1:{server.server_port}"')
        with pytest.raises(Failure) as failure:
            Environments(load_config()).resolve("main", None)
        server.shutdown()
    assert is_passing(failure.value) == passes


def test_a_project_around_the_cache_has_no_say(monkeypatch, tmp_path):
    monkeypatch.setenv("NIGHTBENCH_CACHE", str(tmp_path / "cache"))
    write("pyproject.toml", 'project = {name = "p", version = "1"}\ntool.uv.constraint-dependencies = ["dep<2"]')
    configure()
    publish("1.0")
    publish("2.0")
    assert Environments(load_config()).resolve("main", None).requirements == "dep==2.0"


def test_an_existing_interpreter_is_inspected_once_and_only_where_it_measures(store):
    python = write("python", f'#!/bin/sh\necho >> {Path("calls").absolute()}\nexec {sys.executable} "$@"')
    python.chmod(0o755)
    configure()
    config = load_config()
    run = begin_run(config, store, "run", Request(jobs=[Job("s")], python="./python"))
    assert "pytest" in lock_for(config, store, store.read_run(run.id), "main").pins
    assert Path("calls").read_text() == "\n"
    run = begin_run(config, store, "nightly", Request(jobs=[Job("s", "gpu")], python="/on/the/worker/python"))
    assert Request.of(store.read_run(run.id)).python == "/on/the/worker/python"


def test_a_local_wheel_is_locked_by_its_content():
    wheel = publish("1.0")
    configure(environment=f'requirements = ["./{wheel}"]')
    environments = Environments(load_config())
    old = environments.resolve("main", None)
    nightbench("run")
    make_wheel("wheels", "dep", "1.0", "VALUE = 7")
    nightbench("run")
    assert seen("dep") == [1, 7]
    shutil.rmtree(cache_folder("environments"))
    with pytest.raises(Failure, match="has changed"), Environments(load_config()).built(old):
        pass


def test_the_project_s_extras_are_installed():
    publish("1.0")
    commit("repo", {"lib.py": "VALUE = 1", "requires.txt": "dep;extra=='fast'"})
    configure('[project]\nrepo = "repo"', 'requirements = ["Lib[fast]"]\nfind_links = "wheels"')
    nightbench("run")
    assert seen("dep") == [1]


def test_code_that_would_be_the_same_at_every_revision_is_refused():
    commit(".", {"lib.py": "", "src/model.py": "def step(): ..."})
    write("bench/suite.py", "from src import model\nfrom nightbench import *\n@benchmark\ndef f(): return model.step")
    write("nightbench.toml", 'project.repo = "."\nenvironments.main = {}\nsuites.s = {source = "bench/suite.py"}')
    assert "model.py was imported from the project's working tree" in nightbench("run", code=3).stdout


@pytest.mark.parametrize("option", ["--depth=1", "--filter=blob:none"])
def test_a_shallow_or_partial_clone_gives_whole_revisions(option, tmp_path):
    commit("origin", {"lib.py": "VALUE = 1"})
    git("origin", "checkout", "--quiet", "-b", "other")
    commit("origin", {"lib.py": "VALUE = 2"})
    git("origin", "checkout", "--quiet", "main")
    git("origin", "config", "uploadpack.allowFilter", "true")
    git(".", "clone", "--quiet", "--no-single-branch", option, (tmp_path / "origin").as_uri(), "repo")
    configure('[project]\nrepo = "repo"', "")
    nightbench("run", "--ref", "other")
    assert seen("lib") == [2]
