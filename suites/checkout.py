"""The models of a pytorch/benchmark checkout: which there are, and how to build one."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import yaml

from nightbench import Skip
from nightbench.harness.failures import SuiteError
from nightbench.suites.choices import count, flag, one_of, torch_dtype
from nightbench.suites.stepping import preload_step
from nightbench.suites.tiers import TIERS, tier_of
from nightbench.suites.workload import Workload

Options = Mapping[str, Any]

# These need no data, download or further package. The lightest come first.
_SELF_CONTAINED = (
    "phlippe_resnet dcgan lennard_jones functorch_dp_cifar10 alexnet mnasnet1_0 shufflenet_v2_x1_0 "
    "resnet18 mobilenet_v2 timm_vovnet pyhpc_equation_of_state llama"
)
_OPTIONS = ("repo", "ref", "tier", "include", "exclude")
# What to import once for all models, by a word in a model's source. A model's own module may compute as it is
# imported, or change torch's settings, so it is left to the case's process.
_LIBRARIES = {"torchvision": "torchvision", "timm": "timm", "huggingface": "transformers.modeling_utils"}


def grid(options: Options) -> dict[str, list[Any]]:
    """A batch size of None is the one that the model's metadata gives for the device."""
    return {
        "model": _selected(options),
        "mode": ["eval", "train"],
        "dtype": ["float32"],
        "batch_size": [None],
        "pretrained": [False],
    }


def nightly_models(options: Options, most: int | None = None) -> list[str]:
    """Those that the user chose, or else some that run as they are."""
    selected = _selected(options)
    if "tier" in options or "include" in options:
        return selected
    return [name for name in _SELF_CONTAINED.split() if name in selected][:most] or selected


def preload(device: str, options: Options, model: str, mode: str, backend: str) -> None:
    folder = _models_folder(options) / one_of("model", model, _all_models(options))
    _skip_if_excluded(folder, mode, device)
    preload_step(device, mode, backend)
    if options["checkout"] not in sys.path:
        sys.path.insert(0, options["checkout"])
    source = (folder / "__init__.py").read_text(encoding="utf-8")
    with _needs_explained(Path(options["checkout"])):
        for name in ["torchbenchmark.util.model", *(name for word, name in _LIBRARIES.items() if word in source)]:
            import_module(name)


def build(
    device: str, options: Options, model: str, mode: str, dtype: str, batch_size: int | None, pretrained: bool
) -> Workload:
    if batch_size is not None:
        count("batch_size", batch_size)
    with _needs_explained(_models_folder(options) / model), ExitStack() as patches:
        model_class = import_module(f"torchbenchmark.models.{model}").Model
        if not flag("pretrained", pretrained):
            _leave_weights_random(patches)
        # Left to itself, TorchBench picks a precision by model and device.
        built = model_class(test=mode, device=device, batch_size=batch_size, extra_args=["--precision", "fp32"])
        module, inputs = built.get_module()
    if not isinstance(module, torch.nn.Module):
        raise Skip(f"its get_module() gives a {type(module).__name__}, not a torch.nn.Module")
    if mode == "train" and not any(weight.requires_grad for weight in module.parameters()):
        raise Skip("the model has no weights to train")
    named = isinstance(inputs, Mapping)
    return Workload(
        module=module,
        args=() if named else tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,),
        kwargs=dict(inputs) if named else {},
        work={"examples": built.batch_size},
        facts={"batch_size": built.batch_size},
    ).cast(torch_dtype(dtype))


def _models_folder(options: Options) -> Path:
    folder = Path(options["checkout"], "torchbenchmark", "models")
    if not folder.is_dir():
        raise SuiteError(f"options.repo has no torchbenchmark/models. Name a checkout of pytorch/benchmark: {folder}")
    return folder


def _all_models(options: Options) -> list[str]:
    return sorted(file.parent.name for file in _models_folder(options).glob("*/__init__.py"))


def _selected(options: Options) -> list[str]:
    if unknown := set(options) - {*_OPTIONS, "checkout"}:
        raise SuiteError(f"There is no options.{min(unknown)}. The options are: {', '.join(_OPTIONS)}.")
    tiers, include, exclude = (_listed(options.get(key, [])) for key in ("tier", "include", "exclude"))
    if not all(type(tier) is int and tier in TIERS for tier in tiers):
        raise SuiteError(f"options.tier cannot be {options['tier']!r}. Use 1, 2, 3 or a list of them.")
    names = _all_models(options)
    for pattern in include:
        if not _matching(names, [pattern]):
            raise SuiteError(f"options.include: no model in the checkout matches {pattern!r}. Use names, or * and ?.")
    wanted = include + [name for name in names if tier_of(name) in tiers] if include or tiers else ["*"]
    denied = _matching(names, exclude)
    if not (selected := [name for name in _matching(names, wanted) if name not in denied]):
        raise SuiteError("options.tier, options.include and options.exclude leave no model of the checkout.")
    return selected


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _matching(names: list[str], patterns: list[str]) -> list[str]:
    return [name for name in names if any(fnmatchcase(name.lower(), str(one).lower()) for one in patterns)]


def _skip_if_excluded(folder: Path, mode: str, device: str) -> None:
    """An entry that names one kind of GPU is left to the model, which raises NotImplementedError."""
    file = folder / "metadata.yaml"
    metadata = (yaml.safe_load(file.read_bytes()) if file.exists() else None) or {}
    case = {"test": mode, "device": device}
    for entry in metadata.get("not_implemented") or ():
        if entry and entry.items() <= case.items():
            raise Skip(f"its metadata.yaml excludes {' on '.join(case[key] for key in case if key in entry)}")


@contextmanager
def _needs_explained(folder: Path) -> Iterator[None]:
    """Turns what a model lacks into a skip that says how to get it."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if not package or package in sys.modules:
            raise  # the package is there and has lost a module, which is a failure to report
        listing = folder / "requirements.txt"
        lines = listing.read_text(encoding="utf-8").splitlines() if listing.exists() else []
        listed = ", ".join(filter(None, (line.partition("#")[0].strip() for line in lines)))
        hint = f" Its requirements.txt lists: {listed}" if listed else ""
        raise Skip(f"it imports {package}, which the environment lacks.{hint}") from None
    except FileNotFoundError as error:
        raise Skip(f"it lacks its data: {error}. Run `python install.py {folder.name}` in the checkout.") from None
    except NotImplementedError as error:
        origin = traceback.extract_tb(error.__traceback__)[-1]
        if "torchbenchmark" not in Path(origin.filename).parts or "raise " not in (origin.line or ""):
            raise  # torch raises this too, for an operator that it has lost
        raise Skip(f"TorchBench does not implement it: {error}") from None


def _leave_weights_random(patches: ExitStack) -> None:
    """Keep the model's libraries from downloading weights, which do not change how long a step takes."""
    if "torchvision" in sys.modules:
        nothing = object()
        load = torch.nn.Module.load_state_dict

        def load_if_any(module: torch.nn.Module, weights: object, *args: Any, **kwargs: Any) -> Any:
            return None if weights is nothing else load(module, weights, *args, **kwargs)

        patches.enter_context(patch("torchvision.models.WeightsEnum.get_state_dict", return_value=nothing))
        patches.enter_context(patch("torchvision.models.densenet._load_state_dict"))
        patches.enter_context(patch.object(torch.nn.Module, "load_state_dict", load_if_any))
    if "timm" in sys.modules:
        patches.enter_context(patch("timm.models._builder.load_pretrained"))
    if "transformers" in sys.modules:

        def from_config(architecture: Any, name: str, *_: Any, **__: Any) -> Any:
            return architecture(architecture.config_class.from_pretrained(name))

        patches.enter_context(patch("transformers.PreTrainedModel.from_pretrained", classmethod(from_config)))
