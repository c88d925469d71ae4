"""The TorchBench suite, on a small checkout that has pytorch/benchmark's interface."""

import json
from pathlib import Path

import pytest

from support import commit, git, nightbench, write
from torch_support import all_ok, by, configure, contexts, python, run

BASE = """
    from pathlib import Path
    import sys, torch, yaml

    class BenchmarkModel:
        def __init__(self, test, device, batch_size=None, extra_args=[]):
            file = Path(sys.modules[type(self).__module__].__file__).with_name("metadata.yaml")
            devices = yaml.safe_load(file.read_text()).get("devices", {}) if file.exists() else {}
            self.batch_size = batch_size or devices.get(device, {}).get(f"{test}_batch_size", 4)
            self.model, self.example_inputs = self.make()

        def make(self):
            return torch.nn.Linear(8, 8), (torch.randn(self.batch_size, 8),)

        def get_module(self):
            return self.model, self.example_inputs
"""


def model(make=None, imports=""):
    body = f"def make(self): {make}" if make else "pass"
    base = "from torchbenchmark.util.model import BenchmarkModel"
    return f"import torch\n{imports}\n{base}\nclass Model(BenchmarkModel):\n    {body}"


IMAGES = "[torch.randn(self.batch_size, 3, 32, 32)]"
MODELS = {
    "dcgan/__init__.py": model(),
    "dcgan/metadata.yaml": "devices: {cpu: {eval_batch_size: 7}, NVIDIA A100-SXM4-40GB: {eval_batch_size: 99}}",
    "hf_T5/__init__.py": model("return torch.nn.Linear(8, 8), {'input': torch.randn(self.batch_size, 8)}"),
    "hf_T5/metadata.yaml": "not_implemented: [{device: cpu, test: train}, {device: cuda}]",
    "drq/__init__.py": model(imports="import absent_gym"),
    "drq/requirements.txt": "# The simulator\nabsent-gym>=2  # pinned\n",
    "no_data/__init__.py": model("open('absent/images.pt')"),
    "no_weights/__init__.py": model("return torch.nn.Tanh(), (torch.randn(4),)"),
    "refusing/__init__.py": model("raise NotImplementedError('CUDA only')"),
    "squeezenet1_1/__init__.py": model(
        f"return torchvision.models.squeezenet1_1(weights='IMAGENET1K_V1'), {IMAGES}", "import torchvision"
    ),
    "timm_net/__init__.py": model(f"return timm.create_model('test_resnet', pretrained=True), {IMAGES}", "import timm"),
}
FILES = {"torchbenchmark/util/model.py": BASE} | {
    f"torchbenchmark/models/{name}": text for name, text in MODELS.items()
}


@pytest.fixture
def checkout():
    for name, text in FILES.items():
        write(Path("bench", name), text)
    return {"options.repo": "bench"}


def test_models_run_with_random_weights_and_each_skip_says_what_is_lacking(checkout, store, tmp_path):
    offline = {"env.HF_HUB_OFFLINE": "1", "env.TORCH_HOME": str(tmp_path / "downloads")}
    configure(torchbench=checkout | offline | {"options.include": "*"})
    found = by(run("torchbench"), "model", "mode")
    assert {key: one.reason for key, one in found.items() if key[1] == "train" and one.status == "skipped"} == {
        (
            "drq",
            "train",
        ): "it imports absent_gym, which the environment lacks. Its requirements.txt lists: absent-gym>=2",
        ("hf_T5", "train"): "its metadata.yaml excludes train on cpu",
        ("no_data", "train"): "it lacks its data: [Errno 2] No such file or directory: 'absent/images.pt'. "
        "Run `python install.py no_data` in the checkout.",
        ("no_weights", "train"): "the model has no weights to train",
        ("refusing", "train"): "TorchBench does not implement it: CUDA only",
    }
    all_ok(found[name, mode] for name in ("dcgan", "squeezenet1_1", "timm_net") for mode in ("eval", "train"))
    all_ok([found["hf_T5", "eval"], found["no_weights", "eval"]])
    assert not Path("downloads").exists()
    sizes = {case.params["mode"]: one["batch_size"] for case, one in contexts(store).items() if case.matches("dcgan")}
    assert sizes == {"eval": 7, "train": 4}


def listed(suite):
    rows = json.loads(nightbench("list", suite, "--python", python(), "--format", "json").stdout)
    return {row["params"]["model"] for row in rows}


def test_models_are_chosen_by_tier_pattern_and_deny_list(checkout):
    choice = {"options.tier": [1, 3], "options.include": ["no_*"], "options.exclude": ["drq", "*DATA"]}
    configure(torchbench=checkout, chosen=checkout | choice | {"source": "torchbench"})
    assert listed("torchbench") == {"dcgan"}
    assert listed("chosen") == {"hf_T5", "no_weights"}


def test_a_misspelt_option_is_refused(checkout):
    configure(torchbench=checkout | {"options.exlude": "drq"})
    assert "There is no options.exlude" in nightbench("list", "--python", python(), code=2).stderr


def test_the_summary_says_how_to_turn_torchbench_on():
    configure(torchbench={})
    done = nightbench("run", "torchbench", "--python", python(), code=3)
    assert "skipped: TorchBench is off. To turn it on, set options.repo" in done.stdout


def test_xla_runs_the_models_of_the_revision_that_torchbench_names(tmp_path):
    commit("bench", FILES)
    git("bench", "tag", "v1")
    commit("bench", {"torchbenchmark/models/dcgan/__init__.py": "raise SystemExit"})
    source = {"options.repo": (tmp_path / "bench").as_uri(), "options.ref": "v1", "options.include": "dcgan"}
    configure(torchbench=source, xla={"params.backend": "xla_lazy"})
    found = by(run("xla", "--profile", "full", "-k", "torchbench", environment="torch29"), "model", "mode")
    all_ok(found.values())
    assert set(found) == {("dcgan", "eval"), ("dcgan", "train")}
