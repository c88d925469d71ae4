import csv
import json
import os
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from nightbench.errors import InputError
from nightbench.formats.exporting import export
from nightbench.formats.importing import import_files
from nightbench.formats.supplying import supply
from nightbench.records import Case, Metric, Result, Run
from nightbench.store import Store
from support import nightbench, write

HISTORY = "timestamp,benchmark,value,unit\n2024-01-01,a,1,s\n2024-01-01,a,5,MB\n2024-01-02,a,2,s\n"


def add(store, text, name="history.csv", replace=False, **options):
    return import_files(store, [write(name, text)], supply(**options), replace=replace).added


def stored(store, columns="value"):
    with store.connect() as connection:
        return connection.execute(f"SELECT {columns} FROM results ORDER BY ALL").fetchall()


def test_the_command_says_what_it_read_and_adds_nothing_twice(store):
    write("history.csv", HISTORY)
    assert "Would add 3 results" in nightbench("import", "history.csv", "--dry-run").stdout
    assert "Read 3 rows in 2 runs. Added 3 results." in nightbench("import", "history.csv").stdout
    files = sorted(Path(store.location).rglob("*"))
    assert json.loads(nightbench("import", "history.csv", "--format", "json").stdout)["added"] == 0
    assert sorted(Path(store.location).rglob("*")) == files


def test_one_bad_line_keeps_everything_out(store):
    write("good.csv", HISTORY)
    write("bad.csv", HISTORY + "2024-01-03,a,fast,s\n")
    message = nightbench("import", "good.csv", "bad.csv", "absent.csv", code=2).stderr
    assert "bad.csv, line 5: 'fast' is not a number" in message
    assert "absent.csv cannot be read" in message
    assert stored(store) == []


def test_a_file_that_grew_adds_only_its_new_rows(store):
    add(store, HISTORY)
    assert add(store, HISTORY + "2024-01-02,b,3,s\n2024-01-03,a,2,s\n") == 2
    assert stored(store, "count(*), count(DISTINCT run_id)") == [(5, 3)]


def test_two_imports_of_one_file_at_the_same_moment_count_once(store, monkeypatch):
    write_rows = store.add_query

    def overtaken(*arguments, **options):
        assert add(Store(store.location), HISTORY) == 3
        return write_rows(*arguments, **options)

    monkeypatch.setattr(store, "add_query", overtaken)
    add(store, HISTORY)
    assert stored(store) == [(1,), (2,), (5e6,)]


def test_files_that_overlap_count_once_and_must_agree(store):
    one, same, other = write("1.csv", HISTORY), write("2.csv", HISTORY), write("3.csv", HISTORY.replace(",2,", ",3,"))
    with pytest.raises(InputError, match=r"1\.csv and 3\.csv give different values"):
        import_files(store, [one, other], supply())
    assert import_files(store, [one, same], supply()).added == 3


def test_a_changed_value_needs_replace_and_leaves_other_metrics_alone(store):
    add(store, HISTORY)
    corrected = "timestamp,benchmark,value,unit\n2024-01-01,a,7,s\n"
    with pytest.raises(InputError, match=r"1\.0 s, where the file has 7\.0 s. Give --replace"):
        add(store, corrected)
    add(store, corrected, replace=True)
    add(store, "timestamp,benchmark,value,unit\n2024-01-01,a,9,J\n")
    assert stored(store) == [(2,), (7,), (9,), (5e6,)]
    assert add(store, corrected) == 0


def test_a_label_can_be_added_later_and_another_label_is_another_run(store):
    add(store, HISTORY)
    add(store, HISTORY, label="v1", commit="abc")
    assert add(store, HISTORY) == add(store, HISTORY, label="v1") == 0
    assert stored(store, "label, commit") == [("v1", "abc")] * 3
    assert add(store, HISTORY, label="v2") == 3


def test_a_file_without_a_time_is_known_by_its_content(store):
    first = write("first.csv", "dev,name,abs_latency\ncuda,a,5\n")
    os.utime(first, (1.7e9, 1.7e9))
    copy = Path(shutil.copyfile(first, "copy.csv"))
    assert import_files(store, [first, copy], supply()).added == 1
    assert import_files(store, [copy], supply()).added == 0
    assert stored(store, "epoch(timestamp)") == [(1.7e9,)]


def test_liger_rows_are_not_added_again_when_the_first_of_their_day_is_overwritten(store):
    header = "kernel_name,kernel_provider,metric_name,metric_unit,x_value,y_value_50,timestamp\n"
    kept = "b,liger,speed,s,1,2,2025-01-01 11:00:00\n"
    add(store, header + "a,liger,speed,s,1,1,2025-01-01 10:00:00\n" + kept)
    assert add(store, header + "a,liger,speed,s,1,3,2025-02-01 10:00:00\n" + kept) == 1


def test_options_fill_gaps_and_never_merge_hardware(store):
    text = "benchmark,value,unit,hardware\na,1,s,A100\na,2,s,\na,3,s,old\n"
    add(store, text, time="2024-05-01", hardware="H100", rename_hardware=["old=new"], suite="mine", param=["n=4"])
    assert stored(store, "hardware, suite, params") == [(name, "mine", '{"n":4}') for name in ("A100", "H100", "new")]


@pytest.fixture
def releases(store):
    for day, label in enumerate(["v1", "v2"], 1):
        metrics = [Metric("latency", day / 3, "s"), Metric("Score", -1.5, "", "higher")]
        case = Case("s", '=HYPERLINK("x")', {"mode": "eval", "size": "8", "n": 8})
        store.add(
            Run(id=label, timestamp=datetime(2024, 1, day, tzinfo=UTC), origin="release", label=label, commit="abc"),
            Result(case=case, hardware="@gpu", status="ok", metrics=metrics),
            Result(case=Case("s", "b"), hardware="@gpu", status="oom", reason="-1, said\nthe tool"),
        )
    return store


@pytest.mark.parametrize("export_format", ["csv", "pytorch-v3"])
def test_an_export_comes_back_the_same(releases, export_format):
    columns = (
        "timestamp, label, commit, suite, benchmark, params, hardware, status, reason, metric, value, unit, better"
    )
    assert export(releases, Path("out"), export_format, None, ()) == 6
    other = Store("other")
    import_files(other, [Path("out")], supply())
    assert stored(other, columns) == stored(releases, columns)
    assert import_files(releases, [Path("out")], supply()).added == 0


def test_the_csv_of_one_release_runs_no_formula(releases):
    rows = list(csv.DictReader(nightbench("export", "--label", "v2").stdout.splitlines(keepends=True)))
    assert [(row["label"], row["value"]) for row in rows] == [("v2", "-1.5"), ("v2", str(2 / 3)), ("v2", "")]
    texts = [cell for row in rows for name, cell in row.items() if name != "value"]
    assert not [cell for cell in texts if cell.startswith(tuple("=+-@"))]


def test_the_suffix_picks_parquet_and_an_unknown_label_keeps_the_old_file(releases):
    nightbench("export", "--output", "all.parquet")
    assert "Choose from: v1, v2" in nightbench("export", "-o", "all.parquet", "--label", "nine", code=2).stderr
    assert releases.connect().execute("SELECT count(*), count(value) FROM 'all.parquet'").fetchall() == [(6, 4)]
