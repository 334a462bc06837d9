"""Tests a model in a few passes for randomness and for missing or masked gradients."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ..data.domain import Domain
from ..data.labels import Labels
from ..errors import BenchError, describe
from ..runtime.memory import is_out_of_memory
from ..runtime.seeding import generator_states
from ..threat.ball import Ball
from ..threat.output import Output, all_values, as_output

# How torch says that a step has no derivative, as opposed to a fault in the model.
_CUT_GRAPH = re.compile(r"numpy|implement|automatic differentiation|requires? grad|inference", re.I)
_SHARE_WORTH_REPORTING = 0.25
_REPEATS = 5
_REMEMBERED = 4
_OUTPUTS_REMEMBERED = 32
# Long steps too, since a stand-in for a staircase's gradient is right only over several stairs.
_TRIAL_STEPS = (1e-4, 1e-3, 1e-2, 5e-2)
_LEAST_SHARE_OF_THE_PROMISE = 0.1

RANDOM = "its answer to an input is random"

_Loss = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Probe:
    differentiable: bool
    findings: dict[str, str]
    """A sentence for each diagnostic that applies, by its code."""
    first_outputs: list[float]
    """A few outputs for the first sample, which rounding barely moves."""
    behaviour: list[list[float]]
    """A fingerprint for each sample, to detect changed code or attributes under equal weights."""

    @property
    def repeatable(self) -> bool:
        return not self.findings.keys() & {"randomised", "batch-dependent"}


def probe(
    module: nn.Module,
    x: Tensor,
    y: Tensor,
    labels: Labels,
    domain: Domain,
    ball: Ball | None = None,
) -> Probe:
    def wrongness(inputs: Tensor) -> Tensor:
        return labels.wrongness(as_output(module(inputs.clone())).scores, y)

    findings = {}
    with torch.no_grad():
        first = _values(module, x)
        if _is_randomised(module, x):
            findings["randomised"] = RANDOM
        elif _depends_on_batch(module, x, first):
            findings["batch-dependent"] = "a sample's output depends on the rest of its batch"
    gradient = _gradient(module, x, lambda output: labels.wrongness(output.scores, y))
    if isinstance(gradient, str):
        findings["zero-gradients"] = gradient
    else:
        if broken := int((~gradient.isfinite()).any(1).sum()):
            findings["nan-gradients"] = f"{broken} of {len(x)} gradients hold NaN or infinity"
        if (flat := int((gradient == 0).all(1).sum())) >= _SHARE_WORTH_REPORTING * len(x):
            findings["zero-gradients"] = f"{flat} of {len(x)} gradients are zero"
        misled = 0 if findings else _count_misleading_gradients(wrongness, x, gradient, domain)
        if misled > len(x) / 2:
            findings["masked-gradients"] = f"{misled} of {len(x)} gradients do not lead uphill"
        elif (
            not findings
            and ball
            and (lost := _count_uphill_failures(wrongness, x, gradient, ball)) > len(x) / 2
        ):
            findings["masked-gradients"] = f"{lost} of {len(x)} gradients mislead at the scale of ε"
    slopes = [gradient]
    if first.shape[1] > y.shape[1] and not isinstance(gradient, str):
        slopes.append(_gradient(module, x, lambda output: all_values(output)[:, 0]))
        findings = _margin_findings(slopes[-1]) | findings
    # Off the grid of 8-bit values, where a step that rounds its input makes a difference.
    nudge = 0.01 * torch.arange(x[0].numel(), device=x.device).sin().view_as(x[0])
    with torch.no_grad():
        nudged = _values(module, domain.clip(x + nudge * domain.width(x)))
    directions = [_direction(slope) for slope in slopes if isinstance(slope, Tensor)]
    behaviour = torch.cat([*map(_compress, (first, nudged, *directions))], 1)[:_REMEMBERED]
    outputs = first[0, :8].nan_to_num().tolist()
    return Probe(isinstance(gradient, Tensor), findings, outputs, behaviour.nan_to_num().tolist())


def _is_randomised(module: nn.Module, x: Tensor) -> bool:
    """Whether the output is random. Votes agree on clean inputs, so it also tries mixtures."""
    before = generator_states()
    first = _values(module, x)
    drew, smooth = generator_states() != before, len(first.unique()) > first.numel() / 2
    if drew and not smooth:
        return True
    between = [x, *(x.lerp(x.roll(1, 0), share) for share in (0.4, 0.5, 0.6))]
    # Some layers draw a number and, in eval mode, ignore it.
    between *= _REPEATS if drew else 1
    return not all(_alike(_values(module, at), _values(module, at), 1e-6) for at in between)


def _depends_on_batch(module: nn.Module, x: Tensor, values: Tensor) -> bool:
    half = max(1, len(x) // 2)
    return not (
        _alike(_values(module, x[:half]), values[:half], 1e-3)
        and _alike(_values(module, x.flip(0)).flip(0), values, 1e-3)
        # A test of the batch's maximum goes the same way in most batches, so each runs alone too.
        # That takes other kernels, whose rounding can tip a quantised model's steps.
        and _alike(torch.cat([_values(module, one) for one in x.split(1)]), values, 5e-2)
    )


@torch.no_grad()
def _count_uphill_failures(loss: _Loss, x: Tensor, gradient: Tensor, ball: Ball) -> int:
    """The number of samples for which gradient steps of both ε and ε/2 lower the loss."""

    def after_step(share: float) -> Tensor:
        return loss(ball.within(share * ball.eps).furthest(gradient.view_as(x), x))

    before = after_step(0)
    gain = torch.maximum(after_step(1), after_step(0.5)) - before
    return int((gain < -1e-3 * before.abs()).sum())


def _direction(gradient: Tensor) -> Tensor:
    """The gradient's direction, scaled down so that a ReLU flipped by rounding is no change."""
    scaled = gradient / gradient.abs().amax(1, keepdim=True)
    return 0.2 * (scaled / scaled.norm(dim=1, keepdim=True)).nan_to_num()


def _margin_findings(gradient: Tensor | str) -> dict[str, str]:
    if isinstance(gradient, str) or not gradient.any():
        return {"flat-margin": "its margin has no gradient"}
    if broken := int((~gradient.isfinite()).any(1).sum()):
        return {"nan-gradients": f"{broken} of {len(gradient)} margins' gradients are not finite"}
    return {}


def _values(module: nn.Module, x: Tensor) -> Tensor:
    return all_values(module(x.clone()))


def _compress(values: Tensor) -> Tensor:
    """Compresses the outputs into a few sums, each output entering one."""
    width = min(values.shape[1], _OUTPUTS_REMEMBERED)
    return pad(values, (0, -values.shape[1] % width)).unflatten(1, (-1, width)).sum(1)


@torch.no_grad()
def _count_misleading_gradients(loss: _Loss, x: Tensor, gradient: Tensor, domain: Domain) -> int:
    """The number of samples for which no gradient step gains as predicted, or beats noise."""
    before, kept = loss(x), x.new_zeros(len(x), dtype=torch.bool)
    chance = torch.randn(x.shape, generator=torch.Generator().manual_seed(0)).sign().to(x.device)
    for size in (share * domain.width(x) for share in _TRIAL_STEPS):
        moved = domain.clip(x + size * gradient.sign().view_as(x))
        promised = (gradient * (moved - x).flatten(1)).sum(1)
        gain = loss(moved) - before
        kept |= ~(gain < _LEAST_SHARE_OF_THE_PROMISE * promised)
        if kept.all():
            break
        by_chance = loss(domain.clip(x + size * chance))
        kept |= gain > 3 * (by_chance - before).abs()  # a stand-in may have another scale
    return int((~kept).sum())


def _alike(values: Tensor, others: Tensor, tolerance: float) -> bool:
    scale = float(others.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(values, others, rtol=0, atol=tolerance * scale, equal_nan=True)


def _gradient(module: nn.Module, x: Tensor, measure: Callable[[Output], Tensor]) -> Tensor | str:
    """The gradient [B, n], or why there is none."""
    x = x.clone().requires_grad_()
    try:
        with torch.enable_grad():
            value = measure(as_output(module(x.clone())))
            if not value.requires_grad:
                return "it gives no gradients"
            (gradient,) = torch.autograd.grad(value.sum(), x, allow_unused=True)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        if not _CUT_GRAPH.search(describe(error)):
            raise BenchError(
                f"it runs, but its gradient fails ({describe(error)}). Mend that or, to be "
                "attacked without gradients, start its forward with x = x.detach()"
            ) from error
        return f"it gives no gradients ({describe(error).partition('. ')[0]})"
    return "it gives no gradients" if gradient is None else gradient.flatten(1)
