"""TorchBench's models by how much they matter, as pytorch/xla's reports rank them. The controller reads this too."""

from fnmatch import fnmatchcase
from functools import cache

TIERS = {
    1: "BERT_pytorch cm3leon_generate DALLE2_pytorch dlrm GPT_3 hf_GPT2 hf_GPT2_large hf_T5 hf_T5_base hf_T5_generate "
    "hf_T5_large llama_v2_7b_16h stable_diffusion_xl",
    2: "alexnet attention_is_all_you_need_pytorch Background_Matting basic_gnn_gcn basic_gnn_gin basic_gnn_sage dcgan "
    "densenet121 detectron2_* fastNLP_Bert functorch_dp_cifar10 hf_Albert hf_Bart hf_Bert hf_Bert_large llama",
    3: "doctr_det_predictor doctr_reco_predictor drq functorch_maml_omniglot",
}


@cache
def tier_of(model: str) -> int | None:
    return next((tier for tier, names in TIERS.items() if any(fnmatchcase(model, one) for one in names.split())), None)
