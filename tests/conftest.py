import os

import pytest
from hypothesis import settings

import support  # noqa: F401  (it must see the user's cache before any test is isolated)
from nightbench.store import Store
from pitfalls import GUARDS

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

os.environ |= {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}


def pytest_configure(config):
    config.addinivalue_line("markers", "pitfall(report): guards against a failure that another pipeline has had")


def pytest_itemcollected(item):
    for report, tests in GUARDS.items():
        if f"{item.path.stem}::{item.originalname}" in tests:
            item.add_marker(pytest.mark.pitfall(report))


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch):
    """Each test has its own folder, cache and device locks, and sees none of the user's services."""
    for name in list(os.environ):
        if name.startswith(("NIGHTBENCH_", "SLACK_", "PREFECT_API_", "AWS_")):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NIGHTBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("NIGHTBENCH_LOCKS", str(tmp_path_factory.mktemp("locks")))
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect")))


@pytest.fixture
def store(tmp_path):
    """The store that commands in the test's folder use by default."""
    return Store(tmp_path / ".nightbench")
