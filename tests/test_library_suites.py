"""The suites float8, kernels and llm."""

import subprocess

import pytest

from support import write
from torch_support import all_ok, by, configure, python, run

CHUNKED = {"cpo", "dpo", "kto", "orpo", "simpo", "distillation_jsd"}
# The other Triton kernels use functions that the interpreter lacks.
INTERPRETABLE = {"cross_entropy", "fused_linear_cross_entropy", "jsd", "kl_divergence", "tvd", "embedding", "rope"}


def test_float8_is_emulated_marked_and_close_to_high_precision():
    configure(float8={})
    found = by(run("float8", "-k", "dtype=bfloat16"), "variant", "recipe")
    skipped = found.pop(("float8nocompile", "tensorwise"))
    assert (skipped.status, "need a GPU" in skipped.reason) == ("skipped", True)
    all_ok(found.values())
    assert len(found) == 5
    baseline = found.pop(("high_precision", None))
    assert "emulated" not in baseline.params
    assert baseline.metrics["output_error"] < 0.005
    for one in found.values():
        assert one.params["emulated"] is True
        assert 0.02 < one.metrics["output_error"] < 0.06
        assert one.metrics["peak_memory"] > 0
    assert found["float8_eager", "rowwise_with_gw_hp"].metrics["weight_gradient_error"] < 0.005


def test_the_chunked_losses_agree_with_their_formulas_and_the_rest_need_a_gpu():
    configure(kernels={"params.tokens": 16, "params.provider": "liger", "params.mode": "backward"})
    found = by(run("kernels"), "benchmark")
    assert len(found) == 21
    all_ok(found.pop(name) for name in CHUNKED)
    assert {(one.status, one.reason) for one in found.values()} == {("skipped", "Liger's Triton kernels need a GPU")}


KERNELS = """
    from dataclasses import replace
    from nightbench.suites import kernels, kernel_losses

    def doubled_gradient(shape):
        pair = kernel_losses.simpo(shape)
        return replace(pair, liger=lambda states: pair.liger(2 * states - states.detach()))

    CHOSEN = [one for one in kernels.KERNELS if one.name in {names}]
    WRONG = kernels.kernel_benchmark(doubled_gradient, triton=False)
"""


def test_triton_kernels_agree_in_the_interpreter_and_a_wrong_gradient_is_incorrect():
    write("some.py", KERNELS.format(names=INTERPRETABLE | {"qwen2vl_mrope"}))
    params = {"params.tokens": 4, "params.provider": "liger", "params.mode": "full"}
    configure(some={"source": "some.py", "env.TRITON_INTERPRET": "1", "samples": 1} | params)
    found = by(run("some", code=3), "benchmark")
    wrong = found.pop("doubled_gradient")
    assert (wrong.status, wrong.reason[:21]) == ("incorrect", "liger['gradients'][0]")
    all_ok(found.values())
    assert [one.params["interpreted"] for one in found.values()] == [True] * 8


def test_llm_measures_each_phase_with_each_kind_of_weights():
    configure(llm={"params.output_tokens": 4})
    found = by(run("llm"), "weights", "attention", "cache", "batch_size")
    assert found.pop(("bfloat16", "flash_attention_2", "dynamic", 1)).reason == "flash_attention_2 needs a GPU"
    all_ok(found.values())
    assert {weights for weights, *_ in found} == {"float32", "bfloat16", "int8", "int4"}
    for one in found.values():
        metrics, batch = one.metrics, one.params["batch_size"]
        assert min(metrics[name] for name in ("load_time", "time_to_first_token", "time_per_token", "peak_memory")) > 0
        assert metrics["prefill_throughput"] == pytest.approx(batch * 64 / metrics["time_to_first_token"])
        assert metrics["decode_throughput"] == pytest.approx(batch / metrics["time_per_token"])
        assert "energy" not in metrics


SAVE_MODEL = """
    import transformers
    # Every token ends the text, so a generation that heeded that would stop after one.
    config = transformers.GPT2Config(vocab_size=8, n_embd=16, n_layer=1, n_head=2, n_positions=32)
    config.eos_token_id = list(range(8))
    model = transformers.GPT2LMHeadModel(config)
    model.save_pretrained("saved")
"""


def test_llm_loads_real_weights_generates_every_token_and_skips_what_cannot_work():
    subprocess.run([python(), write("save.py", SAVE_MODEL)], check=True)
    axes = {"weights": ["float32", "int8"], "backend": ["eager", "inductor"], "input_tokens": [8, 30]}
    fixed = {"model": "saved", "pretrained": True, "attention": "sdpa", "cache": "dynamic", "batch_size": 1}
    configure(llm={f"params.{name}": values for name, values in (axes | fixed).items()})
    found = by(run("llm"), *axes)
    all_ok([found.pop(("float32", "eager", 8))])
    assert {one.status for one in found.values()} == {"skipped"}
    assert found["float32", "eager", 30].reason == "the model takes 32 tokens at most"
    assert "needs the static cache" in found["float32", "inductor", 8].reason
    assert "can quantise none" in found["int8", "eager", 8].reason
