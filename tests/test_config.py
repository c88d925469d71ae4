from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightbench.config.base import parse_fraction, parse_seconds
from nightbench.config.loading import built_in, load_config
from nightbench.errors import InputError
from nightbench.records import Case
from nightbench.redaction import without_credentials
from support import nightbench, write


def test_without_a_file_the_built_in_suites_run(tmp_path):
    config = load_config()
    assert (list(config.suites), config.store) == (built_in(), str(tmp_path / ".nightbench"))


def test_paths_start_at_the_file_and_the_variable_overrides_the_store(tmp_path, monkeypatch):
    write("sub/bench.py", "")
    Path("nightbench.toml").write_bytes(b'\xef\xbb\xbfstore = "data"\r\n[suites.a]\r\nsource = "sub/bench.py"\r\n')
    monkeypatch.chdir("sub")
    config = load_config()
    assert (config.store, config.suites["a"].source) == (str(tmp_path / "data"), str(tmp_path / "sub/bench.py"))
    monkeypatch.setenv("NIGHTBENCH_STORE", "s3://bucket/path")
    assert load_config().store == "s3://bucket/path"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stor = 'x'", "stor: unknown key. Did you mean 'store'?"),
        ("[suites.models]\ntimout = 3", "suites.models.timout: unknown key. Did you mean 'timeout'?"),
        ("[suites.models]\ndevice = 'gpu'", "suites.models.device: this should be 'cpu', 'cuda' or 'tpu'"),
        ("[suites.models]\ntimeout = 'soon'", "suites.models.timeout: 'soon' is not a duration"),
        ("[suites.models]\ntimeout = -1", "suites.models.timeout: this should be greater than 0"),
        ("[suites.models]\nenvironment = 'torhc'", "Did you mean 'torch'?"),
        ("[suites.a]\nsource = 'modles'", "suites.a.source: 'modles' is neither a file nor a built-in suite. Did you"),
        ("[suites.mine]", "suites.mine: add source"),
        ("[project]\nref = 'main'", "project.repo: this key is required"),
        ("[environments.a]\nrequirements = ['--pre']", "use the keys extra_index"),
        ("\n[suites.a\n", "line 2"),
        ("a = " + "[" * 5000, "too deeply"),
        ("[suites.models]\noptions." + "a." * 40 + "a = 1", "limit is 32 levels"),
        ("[compare]\nmetrics = []", "compare.metrics"),
        ("#" * 2_000_000, "over 1 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_names_the_file_the_place_and_the_fix(text, message):
    Path("nightbench.toml").write_text(text)
    with pytest.raises(InputError, match=r"nightbench\.toml") as raised:
        load_config()
    assert message in str(raised.value)


def test_init_writes_a_valid_start_and_overwrites_nothing():
    nightbench("init", "--torchbench", 'odd "path"')
    config = load_config()
    assert (list(config.suites), config.suites["torchbench"].options) == (
        ["example", "torchbench"],
        {"repo": 'odd "path"'},
    )
    assert "already exists" in nightbench("init", code=2).stderr


def test_doctor_names_what_stops_a_run(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "hardware" in nightbench("doctor").stdout
    write("nightbench.toml", "[suites.models]\ndevice = 'cuda'")
    assert "no cuda device" in nightbench("doctor", code=3).stdout


@given(st.integers(0, 9999), st.sampled_from(".,"), st.sampled_from(["", " "]))
def test_percentages_and_durations_parse(tenths, point, space):
    assert parse_fraction(f"{tenths // 10}{point}{tenths % 10}{space}%") == pytest.approx(tenths / 1000)
    assert parse_seconds(f"{tenths}{space}M") == parse_seconds(f"{tenths * 60}{space}s") == tenths * 60


@given(st.text(min_size=1), st.dictionaries(st.text(), st.text() | st.integers() | st.none()))
def test_a_case_survives_the_store_s_spelling_and_matches_its_own_name(name, params):
    case = Case("suite", name, params)
    assert Case.decode(*case.key) == case
    assert case.matches(case.name)


@given(st.from_regex(r"[a-z]{4,8}:[A-Z@:%!]{1,12}", fullmatch=True))
def test_urls_lose_their_credentials(login):
    assert without_credentials(f"a @ git+https://{login}@host/x@v1") == "a @ git+https://host/x@v1"
