"""The examples in the pages on suites and benchmarks."""

import gzip
import re
from pathlib import Path

import pytest

from nightbench.config.loading import load_config
from support import ROOT, write
from torch_support import by, configure, run


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def test_the_example_benchmarks_run_and_can_be_traced():
    write("examples.py", "\n".join(examples("benchmarks.md", "python")))
    configure(examples={"source": "examples.py"})
    found = by(run("examples", "--trace"), "benchmark", "size", "dtype", "mode", "backend")
    assert {key[0] for key, one in found.items() if one.status == "ok"} == {
        "matmul",
        "attention",
        "sort_in_place",
        "encoder",
    }
    for key, one in found.items():
        assert one.status == ("skipped" if {"float16", "cudagraphs"} & set(key) else "ok")
    assert {"numbers_per_second", "time_per_number"} < set(found["sort_in_place", None, None, None, None].metrics)
    [trace] = Path("traces").glob("*/*matmul*256*.json.gz")
    assert b'"aten::mm"' in gzip.decompress(trace.read_bytes())


@pytest.mark.parametrize("text", examples("suites.md", "toml") + examples("benchmarks.md", "toml"))
def test_the_example_configurations_load(text):
    write("matmul.py", "")
    assert list(load_config(write("nightbench.toml", text)).suites) == re.findall(r"\[suites\.(\w+)\]", text)
