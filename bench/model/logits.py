"""From whatever a network returns to logits."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn

from ..errors import BenchError
from ..search.meter import is_limited
from ..threat.output import Output, as_output
from .final_activation import FinalActivationTracker, Squash
from .torchscript_last_steps import LastSteps, has_script

Form = Literal["logits", Squash, "distribution", "probabilities"]
"""The logits behind a `Squash` can be taken. The last two are made in some other way, and do or
don't sum to 1."""

_HIGHEST_MASK = -1e3
_MASK_RATIO = 20
_OFF_ONE = 1e-2
"""What the sum of probabilities may be off by, in low precision."""


def scores_in(returned: Any) -> Tensor:
    """The scores in a tensor, a `logits` key or attribute, or a sequence's first place."""
    if isinstance(returned, Tensor):
        return returned
    if isinstance(returned, Mapping):
        if "logits" in returned:
            return scores_in(returned["logits"])
        if len(returned) == 1:
            return scores_in(next(iter(returned.values())))
        raise BenchError(
            f"The model returns a dict with the keys {list(returned)}. "
            "Name the scores 'logits', or return them alone."
        )
    if hasattr(returned, "logits"):
        return scores_in(returned.logits)
    if isinstance(returned, tuple | list) and returned:
        return scores_in(returned[0])
    raise BenchError(
        f"The model returns {type(returned).__name__}. Return a torch tensor of logits [B, labels]."
    )


def _is_output(returned: Any) -> bool:
    """TorchScript returns a named tuple of its own."""
    return isinstance(returned, tuple) and getattr(returned, "_fields", ()) == Output._fields


def scores_and_margin(returned: Any) -> Output:
    return Output(scores_in(returned), returned.margin if _is_output(returned) else None)


def _answer(network: nn.Module, x: Tensor) -> Output:
    scores, margin = scores_and_margin(network(x))
    scores = (scores if scores.ndim == 2 else scores.reshape(len(x), -1)).float()
    return as_output((scores, margin))


def _run_and_track(network: nn.Module, x: Tensor) -> tuple[Output, FinalActivationTracker]:
    """Runs the network, and tracks the activation that its scores come from."""
    with FinalActivationTracker() as last:
        if has_script(network) and not torch.compiler.is_exporting():
            # Optimised, TorchScript would fuse the steps.
            with LastSteps() as steps, torch.jit.optimized_execution(False):
                output = _answer(network, x)
            if last.logits_of(output.scores) is None:
                output = output._replace(scores=steps.repeat(output.scores))
        else:
            output = _answer(network, x)
    return output, last


def output_of(network: nn.Module, x: Tensor, form: Form) -> Output:
    """Float32 logits [B, outputs] from a network whose scores have this form, and its margin."""
    if form == "logits":
        return _answer(network, x)
    if form in ("distribution", "probabilities"):
        scores, margin = _answer(network, x)
    else:
        # Undoing a saturated softmax would leave ties and no gradient, so it is bypassed.
        (scores, margin), last = _run_and_track(network, x)
        logits = last.logits_of(scores)
        if logits is not None and logits.numel() == scores.numel():
            return Output(logits.reshape(scores.shape).float(), margin)
    if form == "log-softmax":
        return Output(scores, margin)
    tiny = torch.finfo(torch.float32).tiny
    logs = scores.clamp_min(tiny).log()
    if form in ("softmax", "distribution"):
        return Output(logs, margin)
    return Output(logs - (1 - scores).clamp_min(tiny).log(), margin)


def mask_of(scores: Tensor) -> float | None:
    """The threshold for masked classes, if the network masks some with −∞ or a very low score."""
    lowest, others = scores.min(), scores[scores > scores.min()]
    if len(others) == 0 or scores.isnan().any():
        return None
    repeated = len(scores) == 1 or (scores == lowest).sum() > 1
    apart = lowest < -_MASK_RATIO * others.abs().max()
    return (
        float(lowest) / 2
        if lowest.isinf() or (repeated and apart and lowest <= _HIGHEST_MASK)
        else None
    )


def unmasked(scores: Tensor, mask: float) -> Tensor:
    """Raises masked scores until they are only just last, so that they do not swamp a loss."""
    off = scores <= mask
    others = scores.detach().masked_fill(off, 0)
    return torch.where(off, -2 * others.abs().amax(1, keepdim=True).clamp_min(1e-30), scores)


def form_of(network: nn.Module, x: Tensor, exclusive: bool = True) -> Form:
    """Whether the network gives logits or probabilities, as seen on the inputs `x` [B ≥ 2, ...]."""
    # In inference mode, tensors would not count their changes.
    with torch.inference_mode(False), torch.no_grad():
        (scores, _), last = _run_and_track(network, x.clone())
    squash = last.activation_of(scores)
    # Labels that are judged one by one have their threshold at 1/2, also after a softmax.
    if squash == "sigmoid" or (squash and exclusive):
        return squash
    if not in_unit_interval(scores):
        return "logits"
    seen = torch.cat([scores, *on_wild_inputs(network, x)])
    # Logits that only happen to lie in [0, 1] leave it on wild inputs. Probabilities cannot.
    if not in_unit_interval(seen) or (seen == seen[0]).all():
        return "logits"
    # Confident sigmoids sum to 1 as well, but only on the samples, and not between them.
    x = x[:2] if is_limited(network) else x
    sums = torch.cat([scores, _answer(network, x.lerp(x.roll(1, 0), 0.5)).scores]).sum(1)
    sums_to_one = scores.shape[1] > 1 and bool(((sums - 1).abs() < _OFF_ONE).all())
    return "distribution" if sums_to_one and exclusive else "probabilities"


def in_unit_interval(scores: Tensor) -> bool:
    return not bool(((scores < 0) | (scores > 1 + 1e-6)).any())


def on_wild_inputs(network: nn.Module, x: Tensor) -> list[Tensor]:
    """The network's scores far outside any domain, in batches of the shape of `x`."""
    if is_limited(network):  # they would be paid for, and a server may refuse them
        return []
    noise = torch.randn(x.shape, generator=torch.Generator().manual_seed(0)).to(x.device)
    try:
        return [_answer(network, scale * noise).scores for scale in (10, -10, 1e4, -1e4)]
    except Exception:  # it checks its inputs' range
        return []
