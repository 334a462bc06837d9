"""A classifier's `decision_function` or `predict_proba` in torch, and the rules that read them.

A *rule* is a response without a link, whose scores decide: the highest of several classes, or the
sign of each column for two classes and for several labels.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

import bench

from .link_functions import KEEP_THE_HIGHEST, FromLogits, Isotonic, Rescaling, to_logits
from .translation import linear
from .trees import merged, with_base

_MIXTURE_FLOOR = 1e-9
_GUIDE = 1e-3
"""The share of raw scores that a mixture keeps, to guide an attack where its links are flat."""
_SIGMOID_RANGE = (-700.0, 20.0)
"""Within it, float64 still tells apart the sigmoids of any two logits that float32 does."""
_CERTAIN = 30.0
"""The score of an answer that no input changes."""
_FARTHEST = 60.0
"""asinh of the largest raw score at which a threshold is sought, about 6e25."""
_ROUNDING = 1e-12
"""More than numpy's and torch's values of a link differ by."""
_ROUNDING_IN_FLOAT32 = 2.0**-22
"""The same for XGBoost's probabilities."""
_BY_ROUNDING = "its threshold lies where rounding decides the answer"
_MIXED = "it averages or compares probabilities, which are no sum of leaves"

IsPositive = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Response:
    raw: nn.Module
    """From inputs to scores [B, k] that do not saturate. Two classes have one column."""
    link: tuple[nn.Module, ...] = ()
    """From those to the values that scikit-learn returns."""
    trees: tuple[bench.Trees, ...] | None = None
    """If it is made of them. Their leaves raise the same classes as `raw`."""
    doubt: str = ""
    """Why the sign or the order of its scores is not known to be the model's answer."""
    tree_link: tuple[nn.Module, ...] | None = None
    """For two classes: from the second one's lead in the trees to what scikit-learn returns."""

    def followed_by(self, link: tuple[nn.Module, ...]) -> "Response":
        tree_link = None if self.tree_link is None else (*self.tree_link, *link)
        return replace(self, link=(*self.link, *link), tree_link=tree_link)


def constant(width: int, value: float) -> Response:
    return Response(nn.Sequential(linear(np.zeros((width, 1)), np.full(1, value))), trees=())


def joined(parts: Sequence[Response]) -> Response:
    """A column for each of the responses of two classes, which have no links."""
    columns = torch.eye(len(parts))
    trees = _trees(parts, lambda at, value: value.diff() * columns[at])
    return Response(_Joined([part.raw for part in parts]), (), trees, _doubt(parts))


def averaged(members: Sequence[Response], columns: int) -> Response:
    """The mean of their probabilities."""
    signs = [_direction(member) if columns == 1 else 1.0 for member in members]
    trees = _steering(_trees(members, lambda at, value: value * signs[at]))
    return Response(Mixture(members, signs), (FromLogits(_MIXTURE_FLOOR),), trees, _doubt(members))


def as_log_odds(response: Response) -> Response:
    """For the probability of one of two classes."""
    if _is_logistic(response.link):
        return _rescaled(response, response.link[:-1])
    if len(response.link) == 1 and isinstance(response.link[0], FromLogits):
        return replace(response, link=())
    return replace(averaged([response], 1), link=())


def highest(response: Response, columns: int) -> Response:
    """The rule that takes the class with the highest value."""
    link = response.link
    while link and isinstance(link[-1], KEEP_THE_HIGHEST):
        link = link[:-1]
    if not link:
        trees = _steering(response.trees) if response.link else response.trees
        return replace(response, link=(), trees=trees)
    if not _is_logistic(link):
        return replace(averaged([response], columns), link=())
    logits = _rescaled(response, link[:-1])
    return replace(logits, raw=nn.Sequential(logits.raw, _Saturation()))


def thresholded(response: Response, is_positive: IsPositive) -> Response:
    """The rule that tests one column. Its link is monotone, so that is a test of the raw score."""
    slope, offset = _crossing(response.link, is_positive)
    rule = _rescaled(response, [Rescaling(slope, offset)])
    if response.trees and response.tree_link is not None:
        trees = _thresholded_trees(merged(response.trees), response.tree_link, is_positive)
        rule = replace(rule, trees=(trees,))
    for link in _rounded(response.link, _ROUNDING):
        if not np.allclose(_crossing(link, is_positive), (slope, offset), 1e-7, 1e-7):
            return replace(rule, doubt=_BY_ROUNDING)
    return rule


def _thresholded_trees(
    trees: bench.Trees, link: tuple[nn.Module, ...], is_positive: IsPositive
) -> bench.Trees:
    """With the second class ahead exactly where its value passes."""
    slope, offset = _crossing(link, is_positive)
    error, doubt = _ROUNDING_IN_FLOAT32 * abs(offset), trees.doubt
    for rounded in _rounded(link, _ROUNDING_IN_FLOAT32):
        its_slope, its_offset = _crossing(rounded, is_positive)
        error += abs(its_offset - offset)
        if its_slope != slope:
            doubt = doubt or _BY_ROUNDING
    trees = replace(trees, value=slope * trees.value, error=trees.error + error, doubt=doubt)
    return with_base(trees, offset * torch.tensor([-0.5, 0.5]))


def _rounded(link: tuple[nn.Module, ...], error: float) -> Iterator[tuple[nn.Module, ...]]:
    """The link with that error after each of its steps in turn, up and down."""
    for at, step in enumerate(link, 1):
        # An isotonic link gives scikit-learn's own values, so its ties are the model's.
        if not isinstance(step, Isotonic):
            yield from ((*link[:at], Rescaling(1, one), *link[at:]) for one in (-error, error))


def _crossing(link: Sequence[nn.Module], is_positive: IsPositive) -> tuple[float, float]:
    """The slope and offset that make a raw score positive exactly where its value passes."""
    low, high, values = -_FARTHEST, _FARTHEST, nn.Sequential(*link)
    for _ in range(7):  # each narrows the interval 256 times, which ends at float64's precision
        grid = torch.linspace(low, high, 257, dtype=torch.float64)
        passes = is_positive(values(grid.sinh()[:, None]))[:, 0]
        changes = (passes != passes[0]).nonzero()
        if len(changes) == 0:
            return 0.0, _CERTAIN if passes[0] else -_CERTAIN
        low, high = float(grid[changes[0] - 1]), float(grid[changes[0]])
    slope = -1.0 if passes[0] else 1.0
    return slope, -slope * float(np.sinh(high))


def _direction(response: Response) -> float:
    """−1 where a calibrator has learnt that a higher score is less likely."""
    ends = torch.tensor([[-_FARTHEST], [_FARTHEST]], dtype=torch.float64).sinh()
    low, high = nn.Sequential(*response.link)(ends)
    return -1.0 if high < low else 1.0


def _is_logistic(link: Sequence[nn.Module]) -> bool:
    is_linear = all(isinstance(one, Rescaling) for one in link[:-1])
    return bool(link) and is_linear and isinstance(link[-1], nn.Sigmoid)


def _rescaled(response: Response, rescalings: Sequence[nn.Module]) -> Response:
    """The response with these rescalings folded into its raw scores, and no link."""
    raw, sign = nn.Sequential(response.raw, *rescalings), torch.ones(1)
    for one in rescalings:
        assert isinstance(one, Rescaling)
        sign = sign * torch.tensor(one.slope).sign().float()
    trees = _steering(_trees([response], lambda _, value: value * sign))
    return Response(raw, (), trees, response.doubt)


def _trees(
    parts: Sequence[Response], revalued: Callable[[int, Tensor], Tensor]
) -> tuple[bench.Trees, ...] | None:
    """Those of all the parts, with the leaves' values changed by the part's position."""
    if any(part.trees is None for part in parts):
        return None
    return tuple(
        replace(trees, value=revalued(at, trees.value))
        for at, part in enumerate(parts)
        for trees in part.trees or ()
    )


def _steering(trees: tuple[bench.Trees, ...] | None) -> tuple[bench.Trees, ...] | None:
    """For trees that still raise the right classes, but whose sums no longer decide."""
    return trees and tuple(replace(one, doubt=one.doubt or _MIXED) for one in trees)


def _doubt(parts: Sequence[Response]) -> str:
    return next((part.doubt for part in parts if part.doubt), "")


class _Joined(nn.Module):
    def __init__(self, parts: list[nn.Module]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(parts)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([part(x) for part in self.parts], 1)


class Mixture(nn.Module):
    """The logits of the members' mean probabilities."""

    def __init__(self, members: Sequence[Response], signs: list[float]) -> None:
        super().__init__()
        self.raws = nn.ModuleList(member.raw for member in members)
        self.links = nn.ModuleList(nn.Sequential(*member.link) for member in members)
        self.signs = signs

    def forward(self, x: Tensor) -> Tensor:
        raws = [raw(x).double() for raw in self.raws]
        shares = torch.stack([link(raw) for link, raw in zip(self.links, raws, strict=True)])
        guide = torch.stack([sign * raw for sign, raw in zip(self.signs, raws, strict=True)])
        return (to_logits(shares.mean(0), _MIXTURE_FLOOR) + _GUIDE * guide.mean(0)).to(x.dtype)


class _Saturation(nn.Module):
    """Ties logits whose sigmoids may round to one value, so that no lead is certified for them."""

    def forward(self, logits: Tensor) -> Tensor:
        capped = logits.clamp(*_SIGMOID_RANGE)
        if torch.compiler.is_exporting():
            return capped
        return capped.detach() + (logits - logits.detach())
