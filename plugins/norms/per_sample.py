"""Broadcasts per-sample values, and measures the room that each value has in the box."""

import torch
from torch import Tensor

import bench


def per_sample(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (like.ndim - 1))


def column(eps: float | Tensor, like: Tensor) -> Tensor:
    """[B, 1], from one radius or one for each sample."""
    return (like.new_zeros(len(like)) + eps)[:, None]


def room(ball: bench.Ball, direction: Tensor, origin: Tensor) -> Tensor:
    """How far each value can move in that direction within the box; 0 where the direction is 0."""
    low, high = ball.box(origin)
    side = direction.sign()
    return torch.maximum(side * (high - origin), side * (low - origin)).clamp_min_(0)
