"""TorchBench's models by how much they matter, as pytorch/xla's reports rank them."""

TIERS: dict[int, frozenset[str]] = {
    1: frozenset(
        [
            "BERT_pytorch",
            "cm3leon_generate",
            "DALLE2_pytorch",
            "dlrm",
            "GPT_3",
            "llama_v2_7b_16h",
            "stable_diffusion_xl",
        ]
        + [f"hf_{name}" for name in ("GPT2", "GPT2_large", "T5", "T5_base", "T5_generate", "T5_large")]
    ),
    2: frozenset(
        ["alexnet", "attention_is_all_you_need_pytorch", "Background_Matting", "dcgan", "densenet121", "fastNLP_Bert"]
        + ["functorch_dp_cifar10", "llama", "detectron2_fcos_r_50_fpn", "detectron2_maskrcnn"]
        + [f"basic_gnn_{name}" for name in ("gcn", "gin", "sage")]
        + [f"detectron2_fasterrcnn_r_{depth}_{head}" for depth in (50, 101) for head in ("c4", "dc5", "fpn")]
        + [f"detectron2_maskrcnn_r_{depth}_{head}" for depth in (50, 101) for head in ("c4", "fpn")]
        + [f"hf_{name}" for name in ("Albert", "Bart", "Bert", "Bert_large")]
    ),
    3: frozenset(["doctr_det_predictor", "doctr_reco_predictor", "drq", "functorch_maml_omniglot"]),
}


def tier_of(model: str) -> int | None:
    return next((tier for tier, models in TIERS.items() if model in models), None)
