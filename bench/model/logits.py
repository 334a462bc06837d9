"""From whatever a network returns to logits."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..errors import BenchError
from ..threat.output import Output, as_output

Form = Literal["logits", "squashed", "distribution", "probabilities"]
"""`squashed` is a last softmax or sigmoid whose argument can be taken. The last two are made in
some other way, and do or don't sum to 1."""

_HIGHEST_MASK = -1e3
_MASK_RATIO = 20
_SQUASHES = frozenset({"softmax", "_softmax", "sigmoid", "special_softmax", "special_expit"})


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


class _LastSquash(TorchFunctionMode):
    """Remembers the argument and the result of the last softmax or sigmoid."""

    argument: Tensor | None = None
    result: Tensor | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if args and getattr(func, "__name__", "").partition(".")[0] in _SQUASHES:
            self.argument, self.result = args[0], result
        return result

    def made(self, scores: Tensor) -> bool:
        """Whether `scores` is that very result, and not an ensemble's mean that equals it."""
        result = self.result
        if result is None or not (scores is result or scores._base is result):
            return False
        return result.is_inference() or not result._version


def _is_output(returned: Any) -> bool:
    """TorchScript returns a named tuple of its own."""
    return isinstance(returned, tuple) and getattr(returned, "_fields", ()) == Output._fields


def scores_and_margin(returned: Any) -> Output:
    return Output(scores_in(returned), returned.margin if _is_output(returned) else None)


def _answer(network: nn.Module, x: Tensor) -> Output:
    scores, margin = scores_and_margin(network(x))
    scores = (scores if scores.ndim == 2 else scores.reshape(len(x), -1)).float()
    return as_output((scores, margin))


def output_of(network: nn.Module, x: Tensor, form: Form) -> Output:
    """Float32 logits [B, outputs] from a network whose scores have this form, and its margin."""
    with _LastSquash() if form == "squashed" else nullcontext() as last:
        scores, margin = output = _answer(network, x)
    if form == "logits":
        return output
    # Undoing a saturated softmax would leave ties and no gradient, so it is bypassed.
    if last is not None and last.made(scores) and last.argument is not None:
        return Output(last.argument.reshape(scores.shape).float(), margin)
    tiny = torch.finfo(torch.float32).tiny
    logs = scores.clamp_min(tiny).log()
    return Output(
        logs if form == "distribution" else logs - (1 - scores).clamp_min(tiny).log(), margin
    )


def mask_of(scores: Tensor) -> float | None:
    """The score that switches a class off, if −∞ or one far lower than the rest stands for that."""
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
    """With the masked classes just low enough to be off and last, so that no loss is swamped."""
    off = scores <= mask
    others = scores.detach().masked_fill(off, 0)
    return torch.where(off, -2 * others.abs().amax(1, keepdim=True).clamp_min(1e-30), scores)


def form_of(network: nn.Module, x: Tensor, exclusive: bool) -> Form:
    """Whether the network gives logits or probabilities, as seen on the inputs `x` [B ≥ 2, ...]."""
    # In inference mode, tensors would not count their changes.
    with torch.inference_mode(False), torch.no_grad(), _LastSquash() as last:
        scores = _answer(network, x.clone()).scores
    if not _in_unit_interval(scores):
        return "logits"
    if last.made(scores) and last.argument is not None and last.argument.numel() == scores.numel():
        before = last.argument.reshape(scores.shape).float()
        # Labels that are judged one by one have their threshold at 1/2, also after a softmax.
        candidates = [before.sigmoid(), before.softmax(1)] if exclusive else [before.sigmoid()]
        if any(torch.allclose(scores, candidate, atol=1e-6) for candidate in candidates):
            return "squashed"
    if not _stays_in_unit_interval(network, x, scores):
        return "logits"
    sums_to_one = scores.shape[1] > 1 and bool(((scores.sum(1) - 1).abs() < 1e-2).all())
    return "distribution" if sums_to_one and exclusive else "probabilities"


def _in_unit_interval(scores: Tensor) -> bool:
    return not bool(((scores < 0) | (scores > 1 + 1e-6)).any())


def _stays_in_unit_interval(network: nn.Module, x: Tensor, scores: Tensor) -> bool:
    """Logits that only happen to lie in [0, 1] leave it on wild inputs. Probabilities cannot."""
    noise = torch.randn(x.shape, generator=torch.Generator().manual_seed(0)).to(x.device)
    try:
        wild = [_answer(network, scale * noise).scores for scale in (10, -10, 1e4, -1e4)]
    except Exception:  # it checks its inputs' range
        wild = []
    seen = torch.cat([scores, *wild])
    return _in_unit_interval(seen) and bool((seen != seen[0]).any())
