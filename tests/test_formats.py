"""Each tool's format: small files of our own, and the real ones where they are at hand."""

import csv
import json
import statistics
from collections import Counter

import pytest

from nightbench.errors import InputError
from nightbench.formats.reading import read_files
from nightbench.formats.supplying import supply
from nightbench.store.index import new_connection
from support import SHARED, write

real = pytest.mark.skipif(not (SHARED / "formats").is_dir(), reason="the real files are not here")


def read(*paths, **options):
    connection = new_connection()
    view = read_files(connection, paths, supply(**options))
    cursor = connection.execute(f"FROM {view} ORDER BY timestamp, benchmark, params, metric")
    rows = [dict(zip([column[0] for column in cursor.description], row, strict=True)) for row in cursor.fetchall()]
    return [row | {"params": json.loads(row["params"])} for row in rows]


def read_json(*records, name="file.json", **options):
    return read(write(name, "\n".join(map(json.dumps, records))), **options)


def values(rows, metric="latency"):
    return [row["value"] for row in rows if row["metric"] == metric]


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def xla_record(times, dynamo="openxla", xla="PJRT", **more):
    experiment = {"accelerator": "cuda", "accelerator_model": "One of A100, A100, ", "test": "eval", "batch_size": 2}
    return {
        "model": {"suite_name": "torchbench", "model_name": "net"},
        "experiment": experiment | {"dynamo": dynamo, "xla": xla},
        "metrics": {"total_time": times},
        "timestamp": 1700000000.5,
    } | more


def test_xla_marks_warmup_and_times_one_step():
    compiling, latency = read_json(xla_record([50, 4, 4, 2, 4, 8], iterations_per_run=2))
    assert (latency["value"], latency["samples"], latency["warmup"]) == (2, [1, 2, 4], [25, 2, 2])
    assert (compiling["metric"], compiling["value"], compiling["hardware"]) == ("compile_time", 46, "A100")


@pytest.mark.parametrize(
    ("dynamo", "xla", "backend"), [("inductor", None, "inductor"), (None, "PJRT", "xla_lazy"), (None, None, "eager")]
)
def test_xla_backends_have_the_built_in_names(dynamo, xla, backend):
    assert read_json(xla_record([9, 1], dynamo, xla))[0]["params"]["backend"] == backend


@pytest.mark.parametrize(
    ("more", "status"),
    [
        ({"metrics": {"total_time": None}}, "failed"),
        ({"metrics": {"error": "CUDA out of memory"}}, "oom"),
        ({"metrics": {"total_time": [30]}}, "skipped"),
        ({"verification_code": "FAIL"}, "incorrect"),
    ],
)
def test_xla_failures_are_statuses(more, status):
    assert [(row["status"], row["value"]) for row in read_json(xla_record([9, 1], **more))] == [(status, None)]


def test_the_analysers_minus_one_is_no_value():
    path = write("a.csv", "model_name,batch_size,median_total_time,dynamo_compile_time\na,16.0,0.5,-1\nb,-1,-1,-1")
    assert [(row["params"].get("batch_size"), row["status"], row["value"]) for row in read(path)] == [
        (16, "ok", 0.5),
        (None, "failed", None),
    ]


def test_liger_joins_a_days_curves_until_a_case_comes_again():
    text = """
        kernel_name,kernel_provider,metric_name,metric_unit,x_name,x_value,y_value_50,gpu_name,timestamp
        rope,liger,speed,ms,model,llama_3,2,H100,2025-01-01 10:00:00
        rope,torch,memory,MB,model,llama_3,2,H100,2025-01-01 10:00:09
        rope,liger,speed,ms,model,llama_3,3,H100,2025-01-01 15:00:00
    """
    rows = read(write("liger.csv", text))
    assert [(f"{row['timestamp']:%X}", row["value"]) for row in rows] == [
        ("10:00:00", 0.002),
        ("10:00:00", 2 << 20),
        ("15:00:00", 0.003),
    ]
    assert rows[0]["params"] == {"provider": "liger", "model": "llama_3"}


def test_dynamo_takes_settings_from_the_name_and_zeros_as_a_failure():
    text = "dev,name,batch_size,speedup,abs_latency,dynamo_peak_mem\ncuda,a,8,1.5,20,2\ncuda,b,0,0.0000"
    rows = read(write("inductor_timm_models_amp_training_cuda_performance.csv", text))
    assert rows[0]["params"] == {"backend": "inductor", "dtype": "amp", "mode": "train", "batch_size": 8}
    assert [(row["suite"], row["metric"], row["value"], row["better"], row["status"]) for row in rows] == [
        ("timm_models", "latency", 0.02, "lower", "ok"),
        ("timm_models", "peak_memory", 2e9, "lower", "ok"),
        ("timm_models", "speedup", 1.5, "higher", "ok"),
        ("timm_models", "latency", None, "lower", "failed"),
    ]


def test_dynamo_accuracy_verdicts():
    rows = read(write("a.csv", "dev,name,batch_size,accuracy\ncuda,a,4,pass\ncuda,b,4,fail_accuracy\ncuda,c,4,OOM"))
    assert [row["status"] for row in rows] == ["ok", "incorrect", "oom"]


def test_torchbench_never_guesses_the_unit_of_an_unknown_metric():
    record = {"environ": {}, "metrics": {"net-eval_wobble": 3}}
    with pytest.raises(InputError, match="--unit wobble=UNIT"):
        read_json(record)
    assert values(read_json(record, unit=["wobble=ms"]), "wobble") == [0.003]


def test_google_repetitions_are_samples_and_aggregates_only_stand_in():
    def entry(name, time, aggregate=None, **more):
        return {"run_name": name, "aggregate_name": aggregate, "real_time": time, "time_unit": "ms"} | more

    entries = [entry("a", 1), entry("a", 3), entry("a", 99, "mean"), entry("b", 9, "mean"), entry("b", 5, "median")]
    entries += [entry("b", 1, "stddev"), entry("c", 0, error_occurred=True, error_message="no socket")]
    rows = read_json({"context": {}, "benchmarks": entries})
    assert [(row["value"], row["samples"], row["reason"]) for row in rows] == [
        (0.002, [0.001, 0.003], None),
        (0.005, None, None),
        (None, None, "no socket"),
    ]


def test_an_error_names_the_line_of_the_object_at_fault():
    entries = [{"name": "{", "real_time": 1, "time_unit": "s"}, {"name": "b", "real_time": 1}]
    with pytest.raises(InputError, match=r"g\.json, line 9: b has no unit"):
        read(write("g.json", json.dumps({"context": {}, "benchmarks": entries}, indent=1)))


def test_thunders_executors_are_backends():
    def entry(name):
        params = {"executor": "UNSERIALIZABLE[<function f at 0x7f>]"}
        extra = {"max_allocated_memory_MB": 2}
        return {"fullname": f"t.py::test[{name}]", "params": params, "stats": {"median": 1}, "extra_info": extra}

    names = ["gpt-2-torch.compile", "gpt-2-torch", "thunder+cudnn-gpt-2"]
    rows = read_json({"machine_info": {}, "benchmarks": [entry(name) for name in names]})
    assert {row["benchmark"] for row in rows} == {"t.py::test[gpt-2]"}
    assert {row["params"]["backend"] for row in rows} == {"inductor", "eager", "thunder+cudnn"}
    assert values(rows, "peak_memory") == [2 << 20] * 3


def test_optimum_counts_decimal_megabytes_and_has_one_name_for_loading():
    memory = {"unit": "MB", "max_ram": 3, "max_allocated": 2, "max_reserved": None, "max_global_vram": 900}
    rows = read_json({"load_model": {"memory": memory, "latency": None}, "forward": None})
    assert {row["metric"]: row["value"] for row in rows} == {"peak_host_memory": 3e6, "peak_memory": 2e6}
    assert rows[0]["params"] == {"phase": "load"}


def test_v3_reads_objects_arrays_and_empty_records_with_the_units_in_their_names():
    def record(name):
        return {"benchmark": {"name": "s"}, "model": {"name": "m"}, "metric": {"name": name, "benchmark_values": [4]}}

    rows = read_json({}, record("load(ms)"), [record("speedup"), {}], [], record("tokens_per_s"))
    assert [(row["value"], row["unit"], row["better"]) for row in rows] == [
        (0.004, "s", "lower"),
        (4, "", "higher"),
        (4, "", "higher"),
    ]
    with pytest.raises(InputError, match="has no unit"):
        read_json(record("latency"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("[]", "holds no results"),
        ('{"hello": 1}', "line 1: the format is not recognised"),
        (json.dumps(xla_record([2, 1])) + '\n{"model": {', "line 2: not valid JSON"),
        (json.dumps(xla_record([2, 1])) + "\n" + json.dumps(xla_record("fast")), "line 2: 'total_time' must be a list"),
        ('{"model": 1, "model": 2}', "key 'model' twice"),
        ('{"a":' * 1_000_000, "too deeply"),
        ("a\0b", "not UTF-8"),
        (json.dumps(xla_record([2, 1], model={"model_name": "\ud800"})), "not UTF-8"),
    ],
    ids=range(9),
)
def test_bad_files_are_explained(text, message):
    with pytest.raises(InputError, match=f"^bad.*{message}"):
        read(write("bad", text))


@real
def test_real_histories():
    for name, over in (("liger_h100.csv", 1e3), ("cuda_jl.csv", 1e9)):
        path = SHARED / "history" / name
        rows = read(path)
        written = {(row["timestamp"], row["benchmark"]): float(row["value"]) / over for row in table(path)}
        assert {(f"{row['timestamp']:%FT%TZ}", row["benchmark"]): row["value"] for row in rows} == written
        assert len({row["run_id"] for row in rows}) == len({time for time, _ in written})


@real
def test_real_liger():
    path = SHARED / "formats/liger/all_benchmark_data.csv"
    scales = {"ms": lambda value: value / 1e3, "MB": lambda value: value * 2**20}
    written = Counter(
        (r["gpu_name"], r["kernel_name"], r["kernel_provider"], scales[r["metric_unit"]](float(r["y_value_50"])))
        for r in table(path)
    )
    assert Counter((r["hardware"], r["benchmark"], r["params"]["provider"], r["value"]) for r in read(path)) == written


@real
def test_real_torchbench():
    for path in (SHARED / "formats/torchbench").iterdir():
        rows, written = read(path), json.loads(path.read_text())["metrics"]
        numbers = [v / 1e3 if "latenc" in key else v * 2**30 for key, v in written.items() if isinstance(v, float)]
        assert sorted(row["value"] for row in rows if row["status"] == "ok") == sorted(numbers)
        assert len(rows) == len(written)
        assert {f"metrics-{row['timestamp']:%Y%m%d%H%M%S}" for row in rows} == {path.stem}


@real
def test_real_xla_and_dynamo():
    path = SHARED / "formats/xla/output-example.json"
    assert values(read(path)) == [statistics.median(json.loads(path.read_text())["metrics"]["total_time"][3:])]
    path = SHARED / "formats/xla/metric_report.csv"
    written = [float(row["median_total_time"]) if row["median_total_time"] else None for row in table(path)]
    assert Counter(values(read(path))) == Counter(written)
    path = SHARED / "formats/dynamo/speedup_inductor.csv"
    assert values(read(path)) == pytest.approx([statistics.median(float(r["abs_latency"]) for r in table(path)) / 1e3])


@real
def test_real_pytest_and_google():
    for path in (SHARED / "formats/pytest_benchmark").iterdir():
        written = {one["fullname"]: one["stats"]["median"] for one in json.loads(path.read_text())["benchmarks"]}
        assert {row["benchmark"]: row["value"] for row in read(path)} == written
    for path in (SHARED / "formats/google_benchmark").iterdir():
        entries = [one for one in json.loads(path.read_text())["benchmarks"] if "real_time" in one]
        written = {one["name"]: one["real_time"] / {"ns": 1e9, "s": 1}[one["time_unit"]] for one in entries}
        assert {row["benchmark"]: row["value"] for row in read(path) if row["metric"] == "latency"} == written


@real
def test_real_optimum_and_v3():
    for path in (SHARED / "formats/optimum_benchmark").iterdir():
        written = json.loads(path.read_text())
        report, rows = written.get("report", written), read(path)
        assert sorted(values(rows)) == pytest.approx(sorted(part["latency"]["p50"] for part in report.values()))
        assert values(rows, "throughput") == [report["forward"]["throughput"]["value"]]
    for path in (SHARED / "formats/pytorch_v3").iterdir():
        lines = [json.loads(line) for line in path.read_text().splitlines()]
        metrics = [(line[0] if isinstance(line, list) else line)["metric"] for line in lines]
        written = [one["benchmark_values"][0] * (1e6 if "(mb)" in one["name"] else 1) for one in metrics]
        assert sorted(row["value"] for row in read(path)) == sorted(written)
