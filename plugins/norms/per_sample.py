"""Tensors whose first dimension is the sample."""

import torch
from torch import Tensor

import bench


def per_sample(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (like.ndim - 1))


def column(eps: float | Tensor, like: Tensor) -> Tensor:
    """[B, 1], from a radius for all or for each."""
    return (like.new_zeros(len(like)) + eps)[:, None]


def room(ball: bench.Ball, direction: Tensor, origin: Tensor) -> Tensor:
    """How far each value can go that way before it meets the box; 0 where it goes neither way."""
    low, high = ball.box(origin)
    side = direction.sign()
    return torch.maximum(side * (high - origin), side * (low - origin)).clamp_min_(0)
