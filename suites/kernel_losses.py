"""The losses of the `kernels` suite. The plain versions follow the papers' formulas, on all logits at once."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from liger_kernel import chunked_loss as chunked
from liger_kernel import transformers as liger
from torch import Tensor
from torch.nn import functional

from nightbench.suites.kernel_pair import Pair, Shape

BETA = 0.1
SIMPO_MARGIN = 0.5


def settings(shape: Shape) -> dict[str, bool]:
    """Liger compiles its chunks by default. That would take a CPU half a minute for each case."""
    return {"compiled": shape.device == "cuda"}


def log_softmax(states: Tensor, head: Tensor) -> Tensor:
    return functional.linear(states, head).float().log_softmax(-1)


def token_log_probs(states: Tensor, head: Tensor, labels: Tensor) -> Tensor:
    return log_softmax(states, head).gather(-1, labels[..., None]).squeeze(-1)


def jensen_shannon(log_q: Tensor, log_p: Tensor) -> Tensor:
    """The mean over rows."""
    log_mixture = torch.logaddexp(log_q, log_p) - math.log(2)
    divergence = partial(functional.kl_div, log_mixture, reduction="batchmean", log_target=True)
    return (divergence(log_q) + divergence(log_p)) / 2


def preference(shape: Shape, fused: Any, formula: Callable[[Tensor, Tensor], Tensor]) -> Pair:
    """The first half of the sequences was chosen, and the second rejected. The formula gets their log-probabilities."""
    head, labels = shape.head(), shape.labels(*shape.batch)
    return Pair(
        lambda states: formula(*token_log_probs(states, head, labels).chunk(2)),
        lambda states: fused(head, states, labels)[0],
        [shape.random(*shape.batch, shape.hidden)],
        [head],
    )


def cpo(shape: Shape) -> Pair:
    def formula(chosen: Tensor, rejected: Tensor) -> Tensor:
        return -functional.logsigmoid(BETA * (chosen - rejected).sum(-1)).mean() - chosen.mean()

    return preference(shape, chunked.LigerFusedLinearCPOLoss(beta=BETA, **settings(shape)), formula)


def orpo(shape: Shape) -> Pair:
    def log_odds(log_probs: Tensor) -> Tensor:
        return log_probs.mean(-1) - torch.log1p(-log_probs.mean(-1).exp())

    def formula(chosen: Tensor, rejected: Tensor) -> Tensor:
        return -BETA * functional.logsigmoid(log_odds(chosen) - log_odds(rejected)).mean() - chosen.mean()

    return preference(shape, chunked.LigerFusedLinearORPOLoss(beta=BETA, **settings(shape)), formula)


def simpo(shape: Shape) -> Pair:
    def formula(chosen: Tensor, rejected: Tensor) -> Tensor:
        return -functional.logsigmoid(BETA * (chosen - rejected).mean(-1) - SIMPO_MARGIN).mean()

    fused = chunked.LigerFusedLinearSimPOLoss(beta=BETA, gamma=SIMPO_MARGIN, compute_nll_loss=False, **settings(shape))
    return preference(shape, fused, formula)


def against_reference(shape: Shape, fused: Any, formula: Callable[[Tensor], Tensor]) -> Pair:
    """The formula gets each sequence's reward, which is how much likelier it is than under a frozen model."""
    head, labels, states = shape.head(), shape.labels(*shape.batch), shape.random(*shape.batch, shape.hidden)
    # The frozen model is close to the trained one, as in training. An unrelated one would saturate the sigmoids.
    frozen = {"ref_input": states.detach().clone(), "ref_weight": head.detach() + shape.head(trained=False) / 10}

    def plain(states: Tensor) -> Tensor:
        ratios = token_log_probs(states, head, labels) - token_log_probs(
            frozen["ref_input"], frozen["ref_weight"], labels
        )
        return formula(BETA * ratios.sum(-1))

    return Pair(
        plain, lambda states: fused(lin_weight=head, _input=states, target=labels, **frozen)[0], [states], [head]
    )


def dpo(shape: Shape) -> Pair:
    fused = chunked.LigerFusedLinearDPOLoss(beta=BETA, **settings(shape))
    return against_reference(shape, fused, lambda rewards: -functional.logsigmoid(torch.sub(*rewards.chunk(2))).mean())


def kto(shape: Shape) -> Pair:
    liked = torch.arange(shape.batch[0], device=shape.device) % 2 == 0
    fused = partial(
        chunked.LigerFusedLinearKTOLoss(beta=BETA, use_ref_model=True, **settings(shape)), preference_labels=liked
    )
    return against_reference(shape, fused, lambda rewards: 1 - rewards.where(liked, -rewards).sigmoid().mean())


def distillation(shape: Shape, fused: Any, label_weight: float) -> Pair:
    """A student learns from a teacher's distribution, and with this weight from the labels."""
    head, labels = shape.head(), shape.labels(shape.tokens)
    teacher = shape.random(shape.tokens, shape.hidden, trained=False), shape.head(trained=False)

    def plain(states: Tensor) -> Tensor:
        student = log_softmax(states, head)
        loss = (1 - label_weight) * jensen_shannon(student, log_softmax(*teacher))
        return loss + label_weight * functional.nll_loss(student, labels) if label_weight else loss

    states = shape.random(shape.tokens, shape.hidden)
    return Pair(plain, lambda states: fused(states, head, *teacher, labels), [states], [head])


def distillation_jsd(shape: Shape) -> Pair:
    fused = chunked.LigerFusedLinearJSDLoss(weight_hard_loss=0.5, weight_soft_loss=0.5, **settings(shape))
    return distillation(shape, fused, label_weight=0.5)


def fused_linear_jsd(shape: Shape) -> Pair:
    return distillation(shape, liger.LigerFusedLinearJSD(), label_weight=0)


def cross_entropy(shape: Shape) -> Pair:
    inputs = shape.random(shape.tokens, shape.vocabulary), shape.labels(shape.tokens)
    return Pair(functional.cross_entropy, liger.LigerCrossEntropyLoss(), inputs)


def fused_linear_cross_entropy(shape: Shape) -> Pair:
    head = shape.head()
    return Pair(
        lambda states, labels: functional.cross_entropy(functional.linear(states, head), labels),
        partial(liger.LigerFusedLinearCrossEntropyLoss(), head),
        [shape.random(shape.tokens, shape.hidden), shape.labels(shape.tokens)],
        [head],
    )


def log_distribution(shape: Shape) -> Tensor:
    return shape.random(shape.tokens, shape.vocabulary, trained=False).log_softmax(-1)


def jsd(shape: Shape) -> Pair:
    inputs = log_distribution(shape).requires_grad_(), log_distribution(shape)
    return Pair(lambda log_q, log_p: jensen_shannon(log_q.float(), log_p.float()), liger.LigerJSD(), inputs)


def kl_divergence(shape: Shape) -> Pair:
    inputs = log_distribution(shape).requires_grad_(), log_distribution(shape).exp()
    return Pair(torch.nn.KLDivLoss(reduction="batchmean"), liger.LigerKLDIVLoss(reduction="batchmean"), inputs)


def tvd(shape: Shape) -> Pair:
    inputs = log_distribution(shape).exp().requires_grad_(), log_distribution(shape).exp()
    return Pair(lambda p, q: (p - q).abs().sum() / (2 * len(p)), liger.LigerTVDLoss(), inputs)


CHUNKED = [cpo, dpo, kto, orpo, simpo, distillation_jsd]  # written in PyTorch, so they run on a CPU too
TRITON = [cross_entropy, fused_linear_cross_entropy, jsd, fused_linear_jsd, kl_divergence, tvd]
