"""The common corruptions of Hendrycks and Dietterich (2019), from imagecorruptions-imaug."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from types import ModuleType
from typing import Any

import numpy as np
import torch
from pydantic import field_validator
from torch import Tensor

import bench

from .images import require_images

LIBRARY = "imagecorruptions-imaug"
_GROUPS = ("common", "noise", "blur", "weather", "digital", "validation", "all")
_WITH_OWN_SEED = ("impulse_noise", "glass_blur")
"""The other kinds draw from numpy's global generator."""
_SMALLEST_SIDE = 32
"""That the library takes."""
_GREEN = 1
"""The channel that a grey image keeps. The mean of all three would weaken the noise."""


class CorruptionParams(bench.Params):
    kinds: str = "common"
    """Names such as fog, or the groups common, noise, blur, weather, digital, validation, all."""

    @field_validator("kinds", mode="before")
    @classmethod
    def _with_commas(cls, given: Any) -> Any:
        return ",".join(map(str, given)) if isinstance(given, list | tuple) else given


class CorruptionBall(bench.FiniteBall):
    norm = "corruption"
    severities = 5
    usual_eps = (1.0, 2.0, 3.0, 4.0, 5.0)

    @cached_property
    def kinds(self) -> tuple[str, ...]:
        names_of, chosen = _library().get_corruption_names, set()
        for typed in (self.params or CorruptionParams()).kinds.split(","):
            name = typed.strip().lower().replace("-", "_")
            if name not in (*_GROUPS, *names_of("all")):
                raise bench.BenchError(
                    f"corruption.kinds has the unknown '{typed}'. Choose from the groups "
                    f"{', '.join(_GROUPS)}, and the kinds {', '.join(names_of('all'))}."
                )
            chosen |= set(names_of(name) if name in _GROUPS else [name])
        return tuple(name for name in names_of("all") if name in chosen)

    def validate(self, x: Tensor) -> None:
        require_images(self, x)
        super().validate(x)
        # Until the model has settled the layout, either end may be the channels.
        ends = (x.shape[1], x.shape[-1]) if self.domain.channels is None else ()
        if not {1, 3} & {self.domain.as_image(x).shape[1], *ends}:
            raise bench.BenchError(
                "--norm corruption is defined for grey and RGB images, but inputs of shape "
                f"{tuple(x.shape[1:])} have neither 1 nor 3 channels. Choose another --norm."
            )
        self.origin_of(x)  # which loads the library, and checks the kinds

    def in_plain_units(self, eps: float) -> str:
        count = len(self.kinds)
        which = self.kinds[0] if count == 1 else f"one of {count} corruptions"
        return f"{which}, {'at' if eps <= 1 else 'up to'} severity {eps:g}"

    def caption_note(self, x: Tensor) -> str:
        note = f"The corruptions are those of {LIBRARY}, with ImageNet-C's constants"
        side = min(self.domain.as_image(x).shape[2:])
        if side > 2 * _SMALLEST_SIDE:
            return f"{note}."
        note += ", which are harsher on small images than CIFAR-10-C's"
        if side < _SMALLEST_SIDE:
            note += f". Each image is mirrored out to {_SMALLEST_SIDE} pixels, and cut back"
        return f"{note}."

    def changed(self, x: Tensor, kind: str, severity: int) -> Tensor:
        low, width = self.domain.limits(x)[0], self.domain.width(x)
        shares = self.domain.as_image((x - low) / width).clamp(0, 1)
        images = (255 * shares).round().byte().permute(0, 2, 3, 1).cpu().numpy()
        with _borrowed_state():
            corrupted = [_corrupted(image, kind, severity, self.seed) for image in images]
        shares = torch.from_numpy(np.stack(corrupted)).to(x).permute(0, 3, 1, 2) / 255
        return low + self.domain.from_image(shares, x).contiguous() * width


def library_version() -> str:
    """Empty if it is not installed."""
    try:
        return version(LIBRARY)
    except PackageNotFoundError:
        return ""


def seed_of(image: np.ndarray, kind: str, severity: int, seed: int) -> int:
    """By the image's own bytes, so that its place in a batch or a data set changes no draw."""
    key = f"{seed} {kind} {severity} ".encode() + image.tobytes()
    return int.from_bytes(hashlib.sha256(key).digest()[:4])


def _corrupted(image: np.ndarray, kind: str, severity: int, seed: int) -> np.ndarray:
    """From and to bytes [height, width, 1 or 3]."""
    height, width, channels = image.shape
    # Enlarging the image instead would average the noise away when it is shrunk again.
    lacking = [max(_SMALLEST_SIDE - side, 0) for side in (height, width)]
    top, left = (count // 2 for count in lacking)
    margins = (top, lacking[0] - top), (left, lacking[1] - left), (0, 0)
    padded = np.pad(image, margins, "symmetric")
    own = seed_of(image, kind, severity, seed)
    np.random.seed(own)
    options = {"seed": own} if kind in _WITH_OWN_SEED else {}
    whole = _library().corrupt(padded, severity, kind, **options)
    cut = whole[top : top + height, left : left + width]
    return cut if channels == 3 else cut[:, :, _GREEN, None]


@contextmanager
def _borrowed_state() -> Iterator[None]:
    """Puts numpy's generator back. OpenCV gets no threads, which a later fork would lose."""
    _library()
    import cv2

    state, threads = np.random.get_state(), cv2.getNumThreads()
    cv2.setNumThreads(0)
    try:
        yield
    finally:
        np.random.set_state(state)
        cv2.setNumThreads(threads)


def _library() -> ModuleType:
    try:
        import imagecorruptions
    except ImportError as error:
        raise bench.BenchError(
            f"--norm corruption cannot load {LIBRARY}: {error}. "
            "On a server, its OpenCV needs libGL: apt-get install libgl1 libglib2.0-0."
        ) from error
    return imagecorruptions
