"""Random shifts and flips of images."""

import torch
from torch import Tensor

from ...data.domain import Domain
from ...data.tabular.domain import TableDomain

_SIDE_FOR_EACH_PIXEL = 8
"""An image moves by up to an eighth of its side: the usual 4 pixels for CIFAR."""


def are_images(x: Tensor, domain: Domain) -> bool:
    if isinstance(domain, TableDomain) or x.ndim not in (3, 4):
        return False
    return min(domain.as_image(x).shape[2:]) >= _SIDE_FOR_EACH_PIXEL


def augmented(x: Tensor, domain: Domain, kind: str) -> Tensor:
    """`kind` is "none", "shift", "flip" or "both". Pixels only move, so the inputs stay valid."""
    if kind == "none":
        return x
    images = domain.as_image(x)
    if kind in ("shift", "both"):
        images = _shifted(_shifted(images, axis=2), axis=3)
    if kind in ("flip", "both"):
        chosen = torch.rand(len(x), 1, 1, 1).to(x.device) < 0.5
        images = torch.where(chosen, images.flip(3), images)
    return domain.from_image(images, x)


def flipped(x: Tensor, domain: Domain) -> Tensor:
    return domain.from_image(domain.as_image(x).flip(3), x)


def _shifted(images: Tensor, axis: int) -> Tensor:
    """Each image by its own number of pixels. The edge is repeated."""
    side = images.shape[axis]
    reach = side // _SIDE_FOR_EACH_PIXEL
    offsets = torch.randint(-reach, reach + 1, (len(images), 1))
    sources = (torch.arange(side) + offsets).clamp(0, side - 1).to(images.device)
    shape = [len(images), 1, 1, 1]
    shape[axis] = side
    return images.gather(axis, sources.view(shape).expand_as(images))
