"""Greedy generation of a fixed number of tokens with transformers."""

from __future__ import annotations

from collections.abc import Iterator
from functools import wraps
from statistics import median
from time import perf_counter
from typing import Any

import torch
from transformers import GenerationConfig, LlamaForCausalLM, StaticCache  # noqa: F401 (imported once for all cases)
from transformers.utils import is_flash_attn_2_available

from nightbench import Incorrect, Metric, Skip, Step, assert_matches, benchmark
from nightbench.harness.backends import BACKENDS, backend_for
from nightbench.harness.checking import tolerance_for
from nightbench.harness.nvml import Monitor
from nightbench.suites import language_models
from nightbench.suites.choices import count, flag, one_of
from nightbench.suites.language_models import QUANTISED, WEIGHTS

DEVICES = ["cuda", "cpu"]
ATTENTIONS = ["eager", "sdpa", "flash_attention_2"]


def grid(device: str) -> list[dict[str, list[Any]]]:
    on_gpu = device == "cuda"
    common: dict[str, list[Any]] = {
        "model": ["llama_1b" if on_gpu else "llama_tiny"],
        "pretrained": [False],
        "weights": WEIGHTS,
        "batch_size": [1, 8],
        "input_tokens": [256, 2048] if on_gpu else [64, 256],
        "output_tokens": [128 if on_gpu else 16],
    }
    compiled = "cudagraphs" if on_gpu else "inductor"
    return [
        common | {"attention": ATTENTIONS, "backend": ["eager"], "cache": ["dynamic"]},
        common | {"attention": ["sdpa"], "backend": ["eager", compiled], "cache": ["static"]},
    ]


def nightly(device: str) -> list[dict[str, object]]:
    usual = {"weights": "bfloat16", "attention": "sdpa", "cache": "dynamic", "batch_size": 1}
    usual |= {"input_tokens": 256 if device == "cuda" else 64}
    static = {"cache": "static"} if device == "cuda" else {"cache": "static", "backend": "eager"}
    return [usual | change for change in ({"weights": WEIGHTS}, {"attention": ATTENTIONS}, {"batch_size": 8}, static)]


def preload(device: str, weights: str, attention: str, backend: str, cache: str) -> None:
    """Also skips the combinations that cannot work."""
    if one_of("backend", backend, BACKENDS) not in ("eager", "inductor", "cudagraphs"):
        raise Skip(f"this suite does not generate on the backend {backend}")
    if one_of("cache", cache, ["dynamic", "static"]) == "dynamic" and backend != "eager":
        raise Skip(f"the backend {backend} needs the static cache, or it would compile again for every token")
    if one_of("attention", attention, ATTENTIONS) == "flash_attention_2":
        if device != "cuda":
            raise Skip("flash_attention_2 needs a GPU")
        if weights == "float32" or cache == "static":
            raise Skip("flash_attention_2 works with neither float32 nor the static cache")
    if one_of("weights", weights, WEIGHTS) in QUANTISED:
        language_models.quantisation(weights, device)
    backend_for(backend, device)


class Stopwatch:
    """A streamer, which `generate` hands the prompt and then each token as it reaches the host."""

    def __init__(self) -> None:
        self.generations: list[list[float]] = []  # for each: the start, the prompt, and every token

    def start(self) -> Stopwatch:
        self.generations.append([perf_counter()])
        return self

    def put(self, tokens: torch.Tensor) -> None:
        self.generations[-1].append(perf_counter())

    def end(self) -> None:
        pass

    def phases(self, latency: float) -> tuple[float, float]:
        """Seconds to the first token and for each later one, in the half of the generations nearest the latency."""
        nearest = sorted(self.generations, key=lambda times: abs(times[-1] - times[0] - latency))
        typical = nearest[: len(nearest) // 2 + 1]
        return (
            median(times[2] - times[0] for times in typical),
            median((times[-1] - times[2]) / (len(times) - 3) for times in typical),
        )


class KeptLogits:
    """A logits processor that changes nothing."""

    def __init__(self) -> None:
        self.steps: list[torch.Tensor] = []

    def __call__(self, tokens: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        self.steps.append(logits.cpu())
        return logits


def decode_with(compiled: Any, module: Any) -> None:
    """The prompt still goes through eagerly, as transformers has it, and sets up the cache."""
    eager = module.forward

    @wraps(eager)
    def forward(**inputs: Any) -> Any:
        return (compiled if inputs["input_ids"].shape[1] == 1 else eager)(**inputs)

    module.forward = forward


@benchmark(params=grid, nightly=nightly, preload=preload)
def generate(
    device: str,
    model: str,
    pretrained: bool,
    weights: str,
    attention: str,
    backend: str,
    cache: str,
    batch_size: int,
    input_tokens: int,
    output_tokens: int,
) -> Iterator[Step]:
    if attention == "flash_attention_2" and not is_flash_attn_2_available():
        raise Skip("flash_attention_2 needs the package flash-attn, which this environment lacks")
    config = language_models.fetch(model, flag("pretrained", pretrained))
    text = config.get_text_config()
    length = count("input_tokens", input_tokens, least=2) + count("output_tokens", output_tokens, least=2)
    if length > (longest := getattr(text, "max_position_embeddings", length)):
        raise Skip(f"the model takes {longest} tokens at most")
    prompt = torch.randint(text.vocab_size, (count("batch_size", batch_size), input_tokens), device=device)

    started = perf_counter()
    module = language_models.load(model, config, pretrained, weights, attention, device)
    if weights in QUANTISED:
        language_models.quantise(module, weights, device)
    if device == "cuda":
        torch.cuda.synchronize()
    load_time = perf_counter() - started

    chosen = backend_for(backend, device)
    compiled = chosen.compile(module.forward)
    if backend != "eager":
        decode_with(compiled, module)
    # With no token that ends a text, and none of the model's own settings, every generation is as long as the next.
    module.generation_config = GenerationConfig(max_new_tokens=output_tokens, do_sample=False, disable_compile=True)
    inputs = {"input_ids": prompt, "attention_mask": torch.ones_like(prompt)}
    if cache == "static":
        inputs["past_key_values"] = StaticCache(config=config, max_cache_len=length)
    stopwatch = Stopwatch()

    def forget() -> None:
        if cache == "static":
            inputs["past_key_values"].reset()

    def run() -> None:
        module.generate(**inputs, streamer=stopwatch.start())

    def run_afresh() -> None:
        forget()
        run()

    def metrics(latency: float) -> Iterator[Metric]:
        first, each = stopwatch.phases(latency)
        yield Metric("load_time", load_time, "s")
        yield Metric("time_to_first_token", first, "s")
        yield Metric("time_per_token", each, "s")
        yield Metric("prefill_throughput", batch_size * input_tokens / first, "tokens/s")
        yield Metric("decode_throughput", batch_size / each, "tokens/s")
        if device == "cuda" and (joules := Monitor().joules(run_afresh)):
            yield Metric("energy", joules, "J")
        yield from chosen.metrics(compiled)

    def check() -> None:
        """Each token's logits against one plain pass over the whole text, with no cache and eager attention."""
        forget()
        logits = KeptLogits()
        tokens = module.generate(**inputs, logits_processor=[logits])
        if tokens.shape[1] != length:
            raise Incorrect(f"{tokens.shape[1] - input_tokens} tokens were generated, not {output_tokens}")
        plain = module
        if weights in QUANTISED:
            plain = language_models.load(model, config, pretrained, weights, attention, device)
            language_models.copy_quantised_weights(module, plain, weights)
        plain.set_attn_implementation("eager")
        expected = [plain(input_ids=row[None, :-1], use_cache=False).logits[0, -output_tokens:].cpu() for row in tokens]
        tolerance = tolerance_for(language_models.compute_dtype(weights))
        assert_matches(torch.stack(logits.steps, 1), torch.stack(expected), tolerance, "the logits")

    with torch.no_grad():
        yield Step(run, reset=forget, metrics=metrics, check=check)
