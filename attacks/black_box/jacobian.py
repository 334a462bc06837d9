"""A sample's estimated slopes: planes for its likeliest classes and for the margin."""

import torch
from torch import Tensor

from .dct_basis import Spectrum
from .queried_sample import Answers, Found, QueriedSample

_MOST_CLASSES = 12
_SHORT_STEP, _WIDE_STEP = 0.02, 0.4
"""Along a coordinate, and along a wave, where a wide difference also sees past kinks."""
_ENOUGH_TO_CENTRE = 16
"""What so many moves of random signs have in common is curvature or noise, and no slope."""
_STALE_AFTER = 2000
"""Queries, by when the point has moved so far that a slope is nearly as good as unknown."""


class Jacobian:
    """No method writes into its tensors, so a shallow copy is a Jacobian of its own."""

    def __init__(self, sample: QueriedSample, spectrum: Spectrum, at: Found) -> None:
        self._sample, self._spectrum, self.basis = sample, spectrum, spectrum.basis
        errors = at.answers.errors[0]
        self.labels = errors.topk(max(min(_MOST_CLASSES, int(errors.isfinite().sum())), 1)).indices
        self.slopes = sample.origin.new_zeros(len(self.labels) + 1, sample.size)
        """Of those labels' errors and, last, of minus the margin."""
        self.step = _SHORT_STEP if self.basis.is_coordinates else _WIDE_STEP
        """Of a finite difference, as a share of the radius. It grows where the scores are flat."""
        if sample.is_randomised:
            self.step = 1.0
        self._staleness = torch.ones_like(spectrum.weights)
        self._seen, self._expected = 0.0, 0.0

    def values(self, answers: Answers) -> Tensor:
        """[k, labels + 1]."""
        return torch.cat([answers.errors[:, self.labels], -answers.margin[:, None]], 1)

    def next_directions(self, count: int) -> tuple[Tensor, Tensor]:
        """The places in the basis, and the vectors, along which most is unknown."""
        count, spectrum = min(count, len(self.basis)), self._spectrum
        worth = self._staleness
        if not self.basis.is_coordinates:  # Thompson sampling, so that the spectrum is explored
            luck = (spectrum.doubt * self._sample.normal(len(self.basis))).exp()
            worth = worth * spectrum.weights * luck
        places = worth.topk(count).indices
        aged = self._staleness + (1 - self._staleness) * count / _STALE_AFTER
        self._staleness = aged.index_fill(0, places, 0)
        ones = aged.new_zeros(count, len(self.basis)).scatter_(1, places[:, None], 1)
        return places, self.basis.directions(ones)

    def update(self, moves: Tensor, base: Answers, answers: Answers) -> None:
        """The least change of the slopes that explains what the moves [k, ...] did."""
        moves = moves.flatten(1)
        surprise = self.values(answers) - self.values(base) - moves @ self.slopes.T
        # A class that enters or leaves the top few jumps, which is no slope.
        surprise[:, :-1] *= (answers.hidden == base.hidden)[:, self.labels]
        if not self.basis.is_coordinates and len(moves) >= _ENOUGH_TO_CENTRE:
            surprise, moves = surprise - surprise.mean(0), moves - moves.mean(0)
        gram = (moves @ moves.T).double()
        ridge = 1e-3 * gram.diagonal() + 1e-30
        weights = torch.linalg.solve(gram + ridge.diag(), surprise.nan_to_num(0, 0, 0).double())
        self.slopes = (self.slopes + weights.T.to(moves) @ moves).nan_to_num(0, 0, 0)

    def share(self, places: Tensor, directions: Tensor) -> None:
        """Tells the spectrum of the slopes just measured, in units of this sample's steepness."""
        squares = (self.slopes[:-1] @ directions.flatten(1).T).square().mean(0)
        self._seen += float(squares.sum())
        self._expected += float(self._spectrum.weights[places].sum())
        if 0 < self._seen < torch.inf:
            zeros = torch.zeros_like(self._staleness)
            squares = squares / self._seen * self._expected
            self._spectrum.add(zeros.index_put((places,), squares), zeros.index_fill(0, places, 1))

    def forecast(self, at: Found, radius: float) -> tuple[Tensor, Tensor]:
        """Each label's best point in the ball [labels, ...], and its error there."""
        sample, slopes = self._sample, self.slopes[:-1]
        points = sample.furthest(slopes.view(-1, *sample.origin.shape[1:]), radius)
        errors = self.values(at.answers)[0, :-1] + ((points - at.point).flatten(1) * slopes).sum(1)
        return points, errors

    @property
    def is_smooth(self) -> bool:
        """Whether the shortest differences have shown slopes."""
        return self.step == _SHORT_STEP and bool(self.slopes.any())
