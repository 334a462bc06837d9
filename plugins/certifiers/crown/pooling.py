"""Averages as one small matrix for each axis, and maxima as tournaments of ReLUs."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .layer_builder import Affine, Builder
from .linear_maps import Matrix


def for_each(setting: list[int], axes: int) -> list[int]:
    """torch lets one number stand for every axis."""
    return list(setting) * (axes // len(setting))


def along(build: Builder, x: Affine, axis: int, weight: Tensor) -> Affine:
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    matrix = Matrix(weight=weight, before=math.prod(before), after=math.prod(after))
    return build.mapped(x, matrix, (*before, len(weight), *after))


def extreme(build: Builder, x: Affine, axes: list[int], keep: bool, sign: int) -> Affine:
    """amax, or with the sign −1 amin."""
    chosen = {axis % len(x.shape) for axis in axes or range(len(x.shape))}
    for axis in chosen:
        x = _tournament(build, x, axis, torch.arange(x.shape[axis])[None], sign)
    return replace(
        x, shape=tuple(n for axis, n in enumerate(x.shape) if keep or axis not in chosen)
    )


def _tournament(build: Builder, x: Affine, axis: int, windows: Tensor, sign: int = 1) -> Affine:
    """The largest of each window [windows, size] of positions along the axis."""

    def taken(value: Affine, positions: Tensor) -> Affine:
        return build.rearranged(lambda t: t.index_select(axis, positions.flatten()), value)

    while (size := windows.shape[1]) > 1:
        x, half = build.stored(x), (size + 1) // 2
        # Of an odd number, the middle one plays twice.
        x = build.larger(taken(x, windows[:, :half]), taken(x, windows[:, -half:]), sign)
        windows = torch.arange(len(windows) * half).reshape(-1, half)
    return taken(x, windows)


def _responses(pool: Callable[..., Any], axes: int, x: Affine, options: Any) -> list[Tensor]:
    """For each pooled axis, [outputs, inputs]: the pool of a slab of ones at each position."""
    sides, found = x.shape[-axes:], []
    for axis, side in enumerate(sides):
        shape = [side if other == axis else 1 for other in range(axes)]
        slabs = torch.eye(side, dtype=torch.float64).reshape(side, 1, *shape)
        pooled = pool(slabs.expand(side, 1, *sides).contiguous(), *options)
        pooled = pooled[0] if isinstance(pooled, tuple) else pooled
        found.append(pooled.movedim(2 + axis, 1).flatten(2)[:, :, 0].T)
    return found


def _average(pool: Callable[..., Any], axes: int, build: Builder, x: Affine, *options: Any) -> Any:
    weights = _responses(pool, axes, x, options)
    # The model adds a whole window in one sum.
    x = x.rounded(math.prod(int(weight.count_nonzero(1).max()) for weight in weights))
    for axis, weight in enumerate(weights):
        # Each response holds the first window's weight along the other axis too.
        weight = weight / weight[0].sum() if axis else weight
        x = along(build, x, len(x.shape) - axes + axis, weight)
    return x


def _maximum(pool: Callable[..., Any], axes: int, build: Builder, x: Affine, *options: Any) -> Any:
    for axis, response in enumerate(_responses(pool, axes, x, options)):
        if not response.isfinite().all():  # a window of padding alone
            return None
        members = [row.nonzero()[:, 0] for row in response]
        size = max(map(len, members))
        windows = torch.stack([row[torch.arange(size) % len(row)] for row in members])
        x = _tournament(build, x, len(x.shape) - axes + axis, windows)
    return (x,) if "adaptive" in pool.__name__ else x


RULES: dict[str, Callable[..., Any]] = {
    name: partial(rule, getattr(torch.ops.aten, name), axes)
    for kind, rule in (("avg", _average), ("max", _maximum))
    for axes in (1, 2)
    for name in (f"{kind}_pool{axes}d", f"adaptive_{kind}_pool{axes}d")
}
