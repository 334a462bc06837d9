"""Forces a model's hard choices, such as a router's or an early exit's.

A choice is a small classifier inside the model. With one of its options forced, the scores are
those of that route, and the *shortfall* says how far the input is from really taking it.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from .operations import Watcher, is_in_place, tensors_in, unwatched
from .soft_indices import RANKINGS, Ranking, ranking_of

_MIDDLES = {"round": 0.0, "floor": 0.5, "trunc": 0.5, "ceil": -0.5}
"""Of the values that each rounding takes to 0."""
_DECIDING = {"gt", "lt", "sign", "heaviside", "any", "all", "linear", *RANKINGS, *_MIDDLES}
_MOST_GATES = 4
"""Comparisons or roundings side by side for each input. More are a layer's activations."""
_MOST_OPTIONS = 16
_LIFT = 1e-3
"""A forced output of a layer leads by this share of the outputs' size."""

Kind = Literal["ranking", "comparison", "rounding", "layer"]


@dataclass(frozen=True)
class Choice:
    """One decision for each input, known by its place among those of its kind in a pass.

    A `layer` is a narrow linear one, whose outputs may decide something outside torch.
    """

    kind: Kind
    place: int
    name: str = field(compare=False)
    options: int = field(compare=False)
    by_chances: bool = field(default=False, compare=False)
    """Whether it compares probabilities. They saturate, so their logits are followed."""
    lowest: int = field(default=0, compare=False)
    """For a rounding: the result that is its first option."""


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
    """False for a maximum of which only the value is used, or a rounding with too many results."""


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
        self.heights = Counter[int]()
        """How many of the steps that may decide something had each first dimension."""

    def call(self, name: str, func: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
        result, given = func(*args, **kwargs), tensors_in(args)
        for made in (tensor.made for tensor in given if hasattr(tensor, "made")):
            made.used = True
        if name not in _DECIDING or is_in_place(func):
            return result
        with unwatched():
            if name in ("any", "all"):
                return self._reduced(name, args[0], result)
            if not any(tensor.requires_grad for tensor in given):
                return result
            if name in RANKINGS:
                ranking = ranking_of(name, args, kwargs, result)
                return self._ranked(name, ranking, args[0], result) if ranking else result
            self.heights[len(result) if result.ndim else 1] += 1
            if name == "linear":
                return self._layer(result)
            if name in _MIDDLES:
                return result if kwargs else self._rounded(name, args[0], result)
            sides = (args[0], 0) if name in ("sign", "heaviside") else args
            return self._compared(name, sides[::-1] if name == "lt" else sides, result)

    def _compared(self, name: str, sides: Sequence[Any], result: Tensor) -> Tensor:
        if len(sides) != 2:
            return result
        result.sides = sides  # type: ignore[attr-defined]  # for an `any` or an `all`
        if not self._has_gates(result):
            return result
        high, low = (_by_input(side, result, self._rows) for side in sides)
        forced = {}
        for gate in range(high.shape[1]):
            one, other = high[:, gate], low[:, gate]
            choice = self._choice("comparison", name, 2, Made(one > other), one, other)
            if choice in self._route:
                result.is_routed = True  # type: ignore[attr-defined]
                forced[gate] = self._side(choice, _lead(choice, one, other))
        if name == "sign":
            forced = {gate: side if side is None else 2 * side - 1 for gate, side in forced.items()}
        return self._with_gates(result, forced)

    def _reduced(self, name: str, compared: Any, result: Tensor) -> Tensor:
        if (sides := getattr(compared, "sides", None)) is None:
            return result
        compared.decides = result
        high, low = (torch.as_tensor(side, device=result.device).float() for side in sides)
        if result.numel() != self._rows or max(high.numel(), low.numel()) % self._rows:
            return result
        choice = self._choice("comparison", name, 2, Made(result.flatten()), high, low)
        if choice not in self._route:
            return result
        result.is_routed = True  # type: ignore[attr-defined]
        leads = _lead(choice, high, low).reshape(self._rows, -1)
        lead = leads.amin(1) if name == "all" else leads.amax(1)
        return self._with_gates(result, {0: self._side(choice, lead)})

    def _side(self, choice: Choice, lead: Tensor) -> int | None:
        """1 if the comparison is forced to hold, which it really does where `lead` is above 0."""
        if (option := self._route[choice]) is not None:
            self.shortfalls.append(-lead if option else lead)
        return option

    def _rounded(self, name: str, x: Tensor, result: Tensor) -> Tensor:
        """Its options are the whole numbers round the values that it was first seen with."""
        if not self._has_gates(result):
            return result
        forced: dict[int, int | None] = {}
        for gate, values in enumerate(x.reshape(self._rows, -1).T):
            ends = values.detach().nan_to_num(0, 0, 0).aminmax()
            lowest, highest = int(ends.min.floor()), int(ends.max.ceil())
            made = Made(values.detach().round() - lowest, used=highest - lowest < _MOST_OPTIONS)
            choice = self._choice("rounding", name, highest - lowest + 1, made, lowest=lowest)
            if choice not in self._route:
                continue
            option = self._route[choice]
            forced[gate] = level = None if option is None else choice.lowest + option
            if level is not None:
                self.shortfalls.append((values - level - _MIDDLES[name]).abs() - 0.5)
        return self._with_gates(result, forced)

    def _has_gates(self, result: Tensor) -> bool:
        gates, rest = divmod(result.numel(), self._rows)
        return not rest and (gates == 1 or (1 < gates <= _MOST_GATES and len(result) == self._rows))

    def _with_gates(self, result: Tensor, forced: dict[int, int | None]) -> Tensor:
        """The result with those values for some of its gates, and without its soft form."""
        if not forced:
            return result
        gates = result.detach().reshape(self._rows, -1).clone()
        for gate, value in forced.items():
            if value is not None:
                gates[:, gate] = value
        return gates.view(result.shape)

    def _ranked(self, name: str, ranking: Ranking, x: Tensor, result: Any) -> Any:
        options, count = ranking.values.shape[-1], max(1, ranking.kept)
        self.heights[len(ranking.values) if ranking.values.ndim > 1 else 1] += 1
        if ranking.values.numel() != self._rows * options or not count < options <= _MOST_OPTIONS:
            return result
        values, indices = ranking.values.reshape(self._rows, options), ranking.indices
        made = Made(values.argmax(1), used=False)
        choice = self._choice("ranking", name, options, made, values)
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
        narrow = result.shape[:-1] == (self._rows,) and result.shape[1] <= _MOST_OPTIONS
        if not (narrow and result.requires_grad):
            return result
        one = result.shape[1] == 1
        values = torch.cat([torch.zeros_like(result), result], 1) if one else result
        made = Made(values.argmax(1), result.grad_fn)
        choice = self._choice("layer", "a linear layer", values.shape[1], made)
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

    def _choice(
        self, kind: Kind, name: str, options: int, made: Made, *compared: Tensor, lowest: int = 0
    ) -> Choice:
        """The next one of its kind: as the route knows it, or else as it looks in this pass."""
        choice = Choice(kind, self._counts[kind], name, options, lowest=lowest)
        self._counts[kind] += 1
        known = self._known.get(choice)
        if known and (known.options == options or kind == "rounding"):
            choice = known
        elif known:  # a choice on a part of the batch has no place, and this one has moved up
            choice = replace(choice, place=-1)
        elif compared and all(((one >= 0) & (one <= 1)).all() for one in compared):
            choice = replace(choice, by_chances=True)
        self.made[choice] = made
        return choice


def _by_input(side: Any, result: Tensor, rows: int) -> Tensor:
    return torch.as_tensor(side, device=result.device).float().expand_as(result).reshape(rows, -1)


def _lead(choice: Choice, high: Tensor, low: Tensor) -> Tensor:
    return _logit(high) - _logit(low) if choice.by_chances else high - low


def _logit(chance: Tensor) -> Tensor:
    return (chance.clamp_min(0) + 1e-30).log() - ((1 - chance).clamp_min(0) + 1e-7).log()
