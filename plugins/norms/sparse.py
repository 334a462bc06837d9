"""L0 and patches, which limit where an input changes and not by how much."""

from abc import abstractmethod

import torch
from torch import Tensor
from torch.nn.functional import pad

import bench

from .per_sample import column, room


class _Sparse(bench.Ball):
    counts = True

    @abstractmethod
    def _chosen(self, worth: Tensor) -> Tensor:
        """The pixels [B, height, width] that may change together and are worth most."""

    def project(self, x: Tensor, origin: Tensor) -> Tensor:
        clipped = self.clip(x, origin)
        return self._keeping(clipped, origin, (clipped - origin) * (2 * x - clipped - origin))

    def furthest(self, gradient: Tensor, origin: Tensor) -> Tensor:
        moved = room(self, gradient, origin)
        corner = self.clip(origin + gradient.sign() * moved, origin)
        return self._keeping(corner, origin, gradient.abs() * moved)

    def steepest(self, gradient: Tensor) -> Tensor:
        step = gradient.sign() * self.domain.width(gradient)
        return self.within(1)._keeping(step, torch.zeros_like(step), gradient.abs())

    def _keeping(self, x: Tensor, origin: Tensor, worth: Tensor) -> Tensor:
        image = self.domain.as_image
        chosen = self._chosen(image(worth).sum(1))[:, None]
        return self.domain.from_image(torch.where(chosen, image(x), image(origin)), x)

    def _changed(self, delta: Tensor) -> Tensor:
        return (self.domain.as_image(delta) != 0).any(1)


class L0Ball(_Sparse):
    norm = "l0"
    order = 0

    def length(self, delta: Tensor) -> Tensor:
        return self._changed(delta).sum((1, 2)).to(delta.dtype)

    def _chosen(self, worth: Tensor) -> Tensor:
        flat, eps = worth.flatten(1), column(self.eps, worth)
        most = flat.shape[1]
        if eps.is_cpu:  # a GPU sorts all of them sooner than it is asked for a number
            most = min(int(eps.max()), most) if len(eps) else 0
        fits = torch.arange(1, most + 1, device=eps.device) <= eps
        chosen = torch.zeros_like(flat, dtype=torch.bool).scatter_(1, flat.topk(most).indices, fits)
        return chosen.view_as(worth)


class PatchBall(_Sparse):
    norm = "patch"

    def length(self, delta: Tensor) -> Tensor:
        changed = self._changed(delta)
        return torch.maximum(_extent(changed.any(1)), _extent(changed.any(2))).to(delta.dtype)

    def validate(self, x: Tensor) -> None:
        height, width = self.domain.as_image(x).shape[2:]
        if x.ndim not in (3, 4) or min(height, width) < 2:
            raise bench.BenchError(
                f"A patch needs images, not inputs of shape {tuple(x.shape[1:])}. Try --norm l0."
            )
        if self.eps > max(height, width):
            raise bench.BenchError(
                f"A patch of side {self.eps:g} is larger than the {height}×{width} images. "
                "Give --eps as its side in pixels."
            )

    def _chosen(self, worth: Tensor) -> Tensor:
        samples, height, width = worth.shape
        side = column(self.eps, worth).long()
        # A square that reaches over the edge is a part of one that does not.
        down, across = (torch.arange(size, device=worth.device) for size in (height, width))
        sums = pad(worth.cumsum(1), (0, 0, 1, 0))
        sums = sums.take_along_dim((down + side).clamp_max(height)[:, :, None], 1) - sums[:, :-1]
        sums = pad(sums.cumsum(2), (1, 0))
        sums = sums.take_along_dim((across + side).clamp_max(width)[:, None], 2) - sums[:, :, :-1]
        best = sums.reshape(samples, height * width).argmax(1, keepdim=True)
        # Rounding in the sums must not cut a patch that fits already.
        used_rows, used_columns = worth.amax(2) > 0, worth.amax(1) > 0
        fits = torch.maximum(_extent(used_rows), _extent(used_columns))[:, None] <= side
        top = torch.where(fits, _first(used_rows)[:, None], best // width)
        left = torch.where(fits, _first(used_columns)[:, None], best % width)
        rows, columns = (
            (down >= top) & (down < top + side),
            (across >= left) & (across < left + side),
        )
        return rows[:, :, None] & columns[:, None]


def _first(marked: Tensor) -> Tensor:
    return marked.byte().argmax(1)


def _extent(marked: Tensor) -> Tensor:
    """[B]: the span from the first to the last marked position of each line [B, n]."""
    return (marked.shape[1] - _first(marked.flip(1)) - _first(marked)) * marked.any(1)
