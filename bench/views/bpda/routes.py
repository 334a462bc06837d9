"""Forces a model's hard choices, such as a router's or an early exit's.

A choice is a small classifier inside the model. With one of its options forced, the scores are
those of that route, and the *shortfall* says how far the input is from really taking it.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from .operations import Watcher, tensors_in, unwatched
from .soft_indices import RANKINGS, Ranking, ranking_of

_DECIDING = {"gt", "lt", "any", "all", "linear", *RANKINGS}
_MOST_OPTIONS = 16
_LIFT = 1e-3
"""A forced output of a layer leads by this share of the outputs' size."""

Kind = Literal["ranking", "comparison", "layer"]


@dataclass(frozen=True)
class Choice:
    """One decision for each input, known by its place among those of its kind in a pass.

    A `layer` is a narrow linear one, whose outputs may decide something outside torch.
    """

    kind: Kind
    place: int
    name: str = field(compare=False)
    options: int = field(compare=False)
    by_chances: bool = field(compare=False)
    """Whether it compares probabilities. They saturate, so their logits are followed."""


Route = dict[Choice, int | None]
"""The option for each choice. None leaves it as it is, without a soft form."""


@dataclass
class Made:
    """A choice as a pass has made it."""

    taken: Tensor
    """[B]: the options."""
    step: Any = None
    """For a layer: its node in the autograd graph."""
    used: bool = True
    """False for the indices of a maximum of which only the value is used."""


class Forcing(Watcher):
    """For a pass on `rows` inputs. It knows what depends on them by `requires_grad`."""

    def __init__(self, route: Route, rows: int) -> None:
        super().__init__()
        self._route, self._rows, self._counts = route, rows, Counter[str]()
        self._known = {choice: choice for choice in route}
        self.replaces_values = any(option is not None for option in route.values())
        self.made: dict[Choice, Made] = {}
        self.shortfalls: list[Tensor] = []
        """[B] for each forced choice: above 0 where the model would have chosen otherwise."""
        self.single = 0
        """How many decisions were made alone, as in a loop over the inputs."""

    def call(self, name: str, func: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
        result, given = func(*args, **kwargs), tensors_in(args)
        for made in (tensor.made for tensor in given if hasattr(tensor, "made")):
            made.used = True
        if name not in _DECIDING:
            return result
        with unwatched():
            if name in ("any", "all") and hasattr(args[0], "sides"):
                args[0].decides = result
                return self._compared(name, args[0].sides, result)
            if not any(tensor.requires_grad for tensor in given):
                return result
            if name in ("gt", "lt") and len(args) == 2:
                return self._compared(name, args if name == "gt" else args[::-1], result)
            if name == "linear" and result.shape[:-1] == (self._rows,) and result.requires_grad:
                return self._layer(result)
            if ranking := ranking_of(name, args, kwargs, result):
                return self._ranked(name, ranking, args[0], result)
        return result

    def _compared(self, name: str, sides: Sequence[Any], result: Tensor) -> Tensor:
        self.single += result.numel() == 1
        if result.numel() != self._rows:
            result.sides = sides  # type: ignore[attr-defined]  # for an `any` or an `all`
            return result
        high, low = (torch.as_tensor(side, device=result.device).float() for side in sides)
        if max(high.numel(), low.numel()) % self._rows:
            return result
        choice = self._choice("comparison", name, 2, high, low)
        self.made[choice] = Made(result.flatten().long())
        if choice not in self._route:
            return result
        result.is_routed = True  # type: ignore[attr-defined]
        if (option := self._route[choice]) is None:
            return result.clone()
        leads = _logit(high) - _logit(low) if choice.by_chances else high - low
        leads = leads.reshape(self._rows, -1)
        lead = leads.amin(1) if name == "all" else leads.amax(1)
        self.shortfalls.append(-lead if option else lead)
        return torch.full_like(result, option)

    def _ranked(self, name: str, ranking: Ranking, x: Tensor, result: Any) -> Any:
        options, count = ranking.values.shape[-1], max(1, ranking.kept)
        self.single += ranking.values.numel() == options
        if ranking.values.numel() != self._rows * options or not count < options <= _MOST_OPTIONS:
            return result
        values, indices = ranking.values.reshape(self._rows, options), ranking.indices
        choice = self._choice("ranking", name, options, values)
        self.made[choice] = made = Made(values.argmax(1), used=False)
        if choice not in self._route:
            indices.made = made  # type: ignore[attr-defined]
            return result
        indices.is_routed = True  # type: ignore[attr-defined]
        if (option := self._route[choice]) is not None:
            best = self._lifted(values, option, count, choice.by_chances).topk(count).indices
            indices = best.reshape(*ranking.values.shape[:-1], count)
            indices = indices.movedim(-1, ranking.axis).reshape(ranking.indices.shape)
        indices = indices.clone()
        if isinstance(result, Tensor):
            return indices
        along = indices if indices.ndim == x.ndim else indices.unsqueeze(ranking.axis)
        return type(result)((x.gather(ranking.axis, along).view_as(result[0]), indices))

    def _layer(self, result: Tensor) -> Tensor:
        """One output decides by its sign, and several by the highest."""
        one = result.shape[1] == 1
        if result.shape[1] > _MOST_OPTIONS:
            return result
        values = torch.cat([torch.zeros_like(result), result], 1) if one else result
        choice = self._choice("layer", "linear layer", values.shape[1])
        self.made[choice] = Made(values.argmax(1), result.grad_fn)
        if choice not in self._route:
            return result
        if (option := self._route[choice]) is not None:
            values = self._lifted(values, option, 1, by_chances=False)
        return (values.diff() if one else values).detach()

    def _lifted(self, values: Tensor, option: int, count: int, by_chances: bool) -> Tensor:
        """The values [B, options], or their logarithms, with the option among the `count` best."""
        if by_chances:
            values = (values.clamp_min(0) + 1e-30).log()
        own = one_hot(torch.tensor(option, device=values.device), values.shape[1]).bool()
        rival = values.masked_fill(own, -torch.inf).topk(count).values[:, -1]
        self.shortfalls.append(rival - values[:, option])
        enough = rival + _LIFT * values.abs().amax(1) + 1e-30
        return torch.where(own, values.maximum(enough[:, None]), values).detach()

    def _choice(self, kind: Kind, name: str, options: int, *compared: Tensor) -> Choice:
        place = self._counts[kind]
        self._counts[kind] += 1
        known = self._known.get(Choice(kind, place, name, options, False))
        if known and known.options == options:
            return known
        chances = bool(compared) and all(((one >= 0) & (one <= 1)).all() for one in compared)
        # A choice on a part of the batch has no place, so another may now stand in the known one's.
        return Choice(kind, -1 if known else place, name, options, chances)


def _logit(chance: Tensor) -> Tensor:
    return (chance.clamp_min(0) + 1e-30).log() - ((1 - chance).clamp_min(0) + 1e-7).log()
