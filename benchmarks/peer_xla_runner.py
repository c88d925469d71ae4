"""A sweep of small TorchBench models, by nightbench and by pytorch/xla's experiment_runner.py.

python benchmarks/peer_xla_runner.py XLA_CHECKOUT TORCHBENCH_CHECKOUT PYTHON [--samples 10]

PYTHON has torch_xla and what TorchBench needs. Both tools use it, in eager mode on the CPU, and in bfloat16, which
the runner chooses for inference.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from peers import compare, sweep_with_nightbench, timed

# The runner skips most other small models, or downloads their weights.
MODELS = ["BERT_pytorch", "dcgan", "functorch_dp_cifar10", "lennard_jones", "phlippe_resnet"]


def sweep_with_runner(folder, arguments):
    # The runner looks beside its working directory for TorchBench, and for a file that TorchBench has a copy of.
    (folder / "torchbench").symlink_to(arguments.torchbench)
    (folder / "benchmarks").mkdir()
    (folder / "benchmarks/dynamo").symlink_to(arguments.torchbench / "userbenchmark/dynamo/dynamobench")
    command = [
        *(arguments.python, arguments.xla / "benchmarks/experiment_runner.py", "--suite-name=torchbench"),
        *("--accelerator=cpu", "--xla=None", "--dynamo=None", "--test=eval", f"--repeat={arguments.samples}"),
        *(f"--filter=^{model}$" for model in arguments.models),
    ]
    latencies = {}
    for size in arguments.batch_sizes:  # an invocation takes only one
        subprocess.run([*command, f"--batch-size={size}", f"--output-dirname={size}"], cwd=folder, check=True)
        for record in map(json.loads, (folder / str(size) / "results.jsonl").read_text().splitlines()):
            if times := record["metrics"].get("total_time"):
                latencies[f"{record['model']['model_name']} {size}"] = median(times)
            else:
                print(record)
    return latencies


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for name in ("xla", "torchbench", "python"):
        parser.add_argument(name, type=lambda path: Path(path).absolute())
    parser.add_argument("--samples", type=int, default=10)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--models", nargs="+", default=MODELS)
    arguments = parser.parse_args()
    settings = {
        "samples": arguments.samples,
        "options.repo": str(arguments.torchbench),
        "params.model": arguments.models,
        "params.batch_size": arguments.batch_sizes,
        "params.mode": "eval",
        "params.dtype": "bfloat16",
        "params.backend": "eager",
    }
    with tempfile.TemporaryDirectory() as folder:
        ours = timed(
            sweep_with_nightbench, Path(folder), "torchbench", settings, arguments.python, ["model", "batch_size"]
        )
        compare(ours, timed(sweep_with_runner, Path(folder), arguments))
