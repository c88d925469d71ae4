import re
import shlex
import sys

from nightbench.records import Case, Metric, Result
from nightbench.report.summary_tables import Layout
from support import nightbench, write


def result(milliseconds, benchmark="step", own=(), **params):
    metrics = [Metric("latency", milliseconds / 1000, "s"), *own] if milliseconds else []
    return Result(case=Case("s", benchmark, params), hardware="h", status="ok" if metrics else "oom", metrics=metrics)


def lay_out(results, side_by_side=None, previous=None):
    layout = Layout(results, lambda one, metric: previous, side_by_side)
    return layout.shared, [[table.columns, *table.rows] for table in layout.tables()]


def test_the_model_comes_first_and_what_is_shared_is_said_once():
    results = [
        result(2, dtype="float32", mode="eval", model="bert", batch_size=1, flags=""),
        result(3, dtype="float32", mode="train", model="vit", batch_size=8, flags=""),
    ]
    shared, [table] = lay_out(results, previous=0.002)
    assert shared == ["dtype=float32"]
    assert [row[:3] for row in table[1:]] == [
        ["bert eval batch_size=1", "2.00 ms", "+0.0%"],
        ["vit train batch_size=8", "3.00 ms", "+50.0%"],
    ]


def test_variants_stand_side_by_side_with_a_baseline_that_lacks_their_parameter():
    error = [Metric("output_error", 0.04, "")]
    results = [
        result(1, variant="base", rows=16),
        result(250, own=error, variant="fast", rows=16, recipe="a"),
        result(None, variant="faster", rows=16, recipe="a"),
        result(0.5, variant="fast", rows=16, recipe="b"),
        result(7, variant="fast", rows=32, recipe="b"),
    ]
    _, [beside, alone] = lay_out(results, "variant")
    assert beside == [
        ["case", "metric", "base", "fast", "faster"],
        ["step a rows=16", "time", "1.00 ms", "250 ms (250×)", "oom"],
        ["", "output error", "", "0.0400", ""],
        ["step b rows=16", "time", "1.00 ms", "500 µs (0.500×)", ""],
    ]
    assert [row[:2] for row in alone[1:]] == [["step b rows=32 fast", "7.00 ms"]]


def test_a_benchmarks_own_metrics_get_a_table():
    own = [Metric("time_per_token", 0.004, "s"), Metric("tokens_per_second", 9, "tokens/s")]
    _, [_, table] = lay_out([result(1, "a", own), result(1, "b")])
    assert table == [["case", "time per token"], ["a", "4.00 ms"]]


def test_the_command_under_a_broken_case_repeats_that_case_alone():
    suite = """
        from nightbench import Step, benchmark

        @benchmark(params={"how": ["sorted", "listed", "it's [odd], this"]})
        def order(how):
            return Step(lambda: [1, 2] if " " not in how else [2, 1], reference=lambda: [1, 2])
    """
    write("orders.py", suite)
    write("nightbench.toml", 'suites.orders = {source = "orders.py", side_by_side = "how", samples = 3}')
    printed = nightbench("run", "--python", sys.executable, code=3).stdout
    assert re.search(r"case +metric +sorted +listed +it's", printed)
    command = shlex.split(re.search("to repeat one: nightbench (.*)", printed)[1])
    assert "0 cases measured, 1 incorrect." in nightbench(*command, code=3).stdout
