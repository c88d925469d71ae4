"""The plain CSV, as programs write it and as spreadsheets save it."""

from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightbench.errors import InputError
from nightbench.formats.numbers import as_sql, parse_number
from nightbench.formats.times import parse_time
from nightbench.formats.units import parse_unit
from nightbench.store.index import new_connection
from nightbench.store.schema import quoted
from test_formats import read

HEADER = "timestamp,benchmark,value,unit\n"
CLEAN = HEADER + "2024-03-07,größe,1.5,ms\n2024-03-18,größe,1234.25,ms\n"
SQL = new_connection()


def read_text(text, name="history.csv", **options):
    Path(name).write_bytes(text.encode())
    return read(name, **options)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";"),
        "sep=;\nOur results;;;\n\nTimestamp;Benchmark;VALUE;Unit\n"
        "07.03.2024;größe;1,5;MS\n;;;\n18.03.24;größe;1.234,25;ms",
        HEADER + '3/7/2024 12:00 AM,größe,1.5,ms\n\n3/18/2024,größe,"1,234.25",msec\n# the end\n',
        HEADER + "07/03/2024,größe,1500,µs\n" + HEADER + "18/03/2024,größe,1.23425E+03,milliseconds\n",
        HEADER + '7-Mar-24,größe,1.5,ms\n"March 18, 2024",größe,1234.25,ms\n',
        "unit,value,benchmark,timestamp,note\nms,1.5,größe,1709769600,x\nms,1234.25,größe,2024-03-18T02:00+02:00\n",
    ],
    ids=range(12),
)
def test_a_spreadsheets_file_reads_as_a_clean_one(text):
    assert read_text(text) == read_text(CLEAN)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("01/02/2024,a,1,ms", "line 2: .*2024-01-02 or 2024-02-01. Give --date-order"),
        ('2024-01-01,a,"1,234",ms', "line 2: .*1.234 or 1234. Give --decimal"),
        ('2024-01-01,a,1.5,ms\n2024-01-01,b,"1,5",ms', "line 3: .*Use one mark"),
        ("2024-01-01,a,1,5,ms", "line 2: the row has 5 cells"),
        ('2024-01-01,"a\nb",1,ms\n\n2024-01-01,c,fast,ms', "line 5: 'fast' is not a number"),
        ("2024-01-01,a,1,ms\n2024-01-01,b,1,", "line 3: b has no unit"),
        ("2024-01-01,a,1,ms\n,b,1,ms", "line 3: the timestamp is empty"),
        ("2024-01-01,,1,ms", "line 2: the benchmark has no name"),
        ('2024-01-01,"a,1,ms\n2024-01-01,b,1,ms', "line 2: not valid CSV"),
        ("45358,a,1,ms", "line 2: .*count of days"),
        ("March 2024,a,1,ms", "line 2: .*not a date"),
        ("2024-01-01 10:00 CST,a,1,ms", "line 2: .*not a date"),
        ("2024-01-01,a,1,tokens/s\n2024-01-02,a,1,images/s", "line 3: .*a metric of its own"),
    ],
    ids=range(13),
)
def test_what_is_wrong_or_ambiguous_is_named_with_its_line(rows, message):
    with pytest.raises(InputError, match=rf"^history\.csv, {message}"):
        read_text(HEADER + rows)


def test_options_settle_what_a_file_leaves_open():
    text = "timestamp;benchmark;value\n01/02/2024 12:00;a;1.234"
    with pytest.raises(InputError, match="--decimal"):
        read_text(text, unit=["ms"], date_order="dmy")
    (row,) = read_text(text, unit=["ms"], date_order="dmy", decimal="comma", timezone="Asia/Tokyo")
    assert (row["timestamp"], row["value"]) == (datetime(2024, 2, 1, 3, tzinfo=UTC), 1.234)


def test_failures_become_statuses_and_never_values():
    cells = {"": "failed", "NaN": "failed", "#DIV/0!": "failed", "0": "failed", "-1": "failed", "OOM": "oom"}
    rows = read_text(HEADER + "".join(f"2024-01-01,b{index},{cell},ms\n" for index, cell in enumerate(cells)))
    assert [(row["status"], row["value"]) for row in rows] == [(status, None) for status in cells.values()]


def test_optional_columns_and_directions():
    text = """timestamp,benchmark,value,unit,metric,commit,hardware,better
        2024-01-01,007,2,GB/s,,abc,A100,
        2024-01-01,007,3,GB/s,,,H100,
        2024-01-01,b,0,%,accuracy,,A100,Higher
    """
    rows = sorted(read_text(text), key=lambda row: row["value"])
    assert [(row["benchmark"], row["hardware"], row["value"], row["unit"], row["better"]) for row in rows] == [
        ("b", "A100", 0, "%", "higher"),
        ("007", "A100", 2e9, "B/s", "higher"),
        ("007", "H100", 3e9, "B/s", "higher"),
    ]
    assert {row["commit"] for row in rows} == {"abc"}
    assert len({row["run_id"] for row in rows}) == 1


def test_a_name_that_means_a_gain_is_higher_unless_the_file_says_otherwise():
    cells = ["x,speedup,", "tps,decode,", "%,top1_accuracy,", "%,accuracy_loss,", "x,speedup,lower", "s,flops_time,"]
    rows = "".join(f"2024-01-01,b{index},2,{cell}\n" for index, cell in enumerate(cells))
    found = read_text(f"timestamp,benchmark,value,unit,metric,better\n{rows}")
    assert [row["better"] for row in found] == ["higher"] * 3 + ["lower"] * 3


def test_a_repeat_that_worked_makes_up_for_a_crash_but_not_for_a_wrong_output():
    rows = read_text(HEADER + "".join(f"2024-01-01,{cell},s\n" for cell in ("a,crash", "a,1", "b,incorrect", "b,1")))
    assert [(row["status"], row["value"]) for row in rows] == [("ok", 1), ("incorrect", None)]


def test_repeats_are_samples_unless_an_unknown_column_tells_them_apart():
    text = "timestamp,benchmark,value,unit,size\n2024-01-01,a,1,s,8\n2024-01-01,a,3,s,9\n"
    with pytest.raises(InputError, match=r"line 3: .*--param size"):
        read_text(text)
    assert [row["params"] for row in read_text(text, param=["size"])] == [{"size": 8}, {"size": 9}]
    assert [(row["value"], row["samples"]) for row in read_text(text, ignore=["size"])] == [(2, [1, 3])]


def test_a_files_name_is_not_a_pattern():
    Path("it's 1.csv").write_text(HEADER + "2024-01-01,other,1,s")
    assert read_text(CLEAN, name="it's [1]*.csv") == read_text(CLEAN)


@pytest.mark.parametrize(
    ("text", "base", "size"),
    [
        ("ns/op", "s", 1e-9),
        ("MB", "B", 1e6),
        ("MiB", "B", 2**20),
        ("Mb", "Mb", 1),
        ("kWh", "J", 3.6e6),
        ("Tokens / sec", "tokens/s", 1),
        ("samples/ms", "samples/s", 1e3),
        ("TFLOPS", "FLOP/s", 1e12),
        ("ms/token", "s/tokens", 1e-3),
        ("m", "m", 1),
        ("tokens/sec/GPU", "tokens/GPU/s", 1),
        ("TFLOPS/GPU", "FLOP/GPU/s", 1e12),
        ("TFLOPS/s", "FLOP/s", 1e12),
    ],
)
def test_units(text, base, size):
    unit = parse_unit(text)
    assert (unit.base, unit.times / unit.over) == (base, pytest.approx(size))


@given(st.floats(-1e12, 1e12), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_survive_each_locale_in_python_and_in_sql(number, marks):
    text = f"{number:,.4f}".translate(str.maketrans(",.", marks))
    mark = "point" if marks[1] == "." else "comma"
    (in_sql,) = SQL.execute(f"SELECT {as_sql(quoted(text), mark)}").fetchone()
    assert parse_number(text, mark) == in_sql == float(f"{number:.4f}")


@given(
    st.integers(10**9, 4 * 10**9),
    st.integers(-12, 12),
    st.sampled_from(
        ["%FT%T%z", "%Y/%m/%d %T %z", "%d.%m.%Y %T UTC%z", "%a, %d %b %Y %T %z", "%b %d %Y %I:%M:%S %p %z"]
    ),
)
def test_times_survive_each_spelling(seconds, hours, spelling):
    moment = datetime.fromtimestamp(seconds, timezone(timedelta(hours=hours)))
    assert parse_time(moment.strftime(spelling)) == parse_time(seconds) == parse_time(seconds * 1000) == moment
