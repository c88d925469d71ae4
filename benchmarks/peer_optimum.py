"""A sweep of generation with small models, by nightbench and by optimum-benchmark's process launcher.

python benchmarks/peer_optimum.py PYTHON [--samples 10]

PYTHON has optimum-benchmark. Both tools use it, and load the same random float32 weights, on the CPU.
They get one thread, because the launcher keeps a core busy while it waits.
"""

import argparse
import itertools
import json
import os
import subprocess
import tempfile
from pathlib import Path

from peers import compare, sweep_with_nightbench, timed
from playground import write

MODELS = ["llama", "mistral", "qwen2", "phi"]
BATCH_SIZES, INPUT_TOKENS, OUTPUT_TOKENS = [1, 4], [16, 64], 8

SAVE = """
import sys
from transformers import AutoConfig, AutoModelForCausalLM

for name in sys.argv[1:]:
    config = AutoConfig.for_model(
        name, vocab_size=1024, hidden_size=128, intermediate_size=256,
        num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=4,
    )
    AutoModelForCausalLM.from_config(config).save_pretrained(name)
"""

# One script launches every case, so the peer too pays for its own start only once.
SWEEP = """
import json, sys
from optimum_benchmark import Benchmark, BenchmarkConfig, InferenceConfig, ProcessConfig, PyTorchConfig

if __name__ == "__main__":
    cases, samples, tokens = json.loads(sys.argv[1])
    latencies = {}
    for model, batch_size, length in cases:
        backend = PyTorchConfig(
            model=model, task="text-generation", library="transformers", device="cpu", no_weights=False,
            torch_dtype="float32", attn_implementation="sdpa",
        )
        scenario = InferenceConfig(
            iterations=samples, duration=0, warmup_runs=2, latency=True, memory=False,
            input_shapes={"batch_size": batch_size, "sequence_length": length},
            generate_kwargs={"max_new_tokens": tokens, "min_new_tokens": tokens},
        )
        config = BenchmarkConfig(name="peer", launcher=ProcessConfig(), scenario=scenario, backend=backend)
        report = Benchmark.launch(config)
        latencies[f"{model} {batch_size} {length}"] = report.prefill.latency.p50 + report.decode.latency.p50
    with open("latencies.json", "w") as file:
        json.dump(latencies, file)
"""


def sweep_with_optimum(folder, python, models, samples):
    cases = list(itertools.product(models, BATCH_SIZES, INPUT_TOKENS))
    command = [python, write(folder / "sweep.py", SWEEP), json.dumps([cases, samples, OUTPUT_TOKENS])]
    subprocess.run(command, cwd=folder, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    return json.loads((folder / "latencies.json").read_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("python", type=lambda path: Path(path).absolute())
    parser.add_argument("--samples", type=int, default=10)
    parser.add_argument("--models", nargs="+", default=MODELS)
    arguments = parser.parse_args()
    settings = {
        "threads": 1,
        "samples": arguments.samples,
        "params.model": arguments.models,
        "params.batch_size": BATCH_SIZES,
        "params.input_tokens": INPUT_TOKENS,
        "params.output_tokens": OUTPUT_TOKENS,
        "params.pretrained": True,
        "params.weights": "float32",
        "params.attention": "sdpa",
        "params.backend": "eager",
        "params.cache": "dynamic",
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        subprocess.run([arguments.python, "-c", SAVE, *arguments.models], cwd=folder, check=True)
        naming = ["model", "batch_size", "input_tokens"]
        ours = timed(sweep_with_nightbench, folder, "llm", settings, arguments.python, naming)
        compare(ours, timed(sweep_with_optimum, folder, arguments.python, arguments.models, arguments.samples))
