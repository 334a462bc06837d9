"""Splits a transformers image processor into the resizing before ε and the normalising after."""

import copy
import re
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor

import bench

_GEOMETRY = re.compile(r"size|crop|resample|pad|interpolation|data_config")
_UPRIGHT, _LYING = (48, 64), (80, 40)
_CONVNEXT_WARPS_FROM = 384
"""Below this size, ConvNeXt's processor cuts out the centre. From it on, it warps the whole."""
_COLOURS = ("do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std")


class Pipeline:
    """Processors scale, shift and reorder channels in many ways, so that part is measured.

    `pixels` is the whole processor with it undone, and `normalisation` says how to do it again.
    """

    def __init__(self, processor: Any, grey: bool, kind: str = "") -> None:
        self._processor, self._grey = processor, grey
        self._kind = kind or re.sub("ImageProcessor.*", "", type(processor).__name__)
        black = self._of_colour("black")
        primaries = ["white"] if grey else ["red", "lime", "blue"]
        gain, source = torch.stack([self._of_colour(c) - black for c in primaries]).max(0)
        self._black, self._gain = black[:, None, None], gain[:, None, None]
        self._to_rgb = source.argsort()
        self.normalisation = {
            "mean": (-black / gain)[self._to_rgb].tolist(),
            "std": (1 / gain)[self._to_rgb].tolist(),
            "order": source.tolist(),
        }
        probe = Image.new("RGB", _LYING, (51,) * 3 if grey else (51, 102, 204))
        pixels = self.pixels(probe)
        expected = torch.tensor(probe.getpixel((0, 0)))[: len(pixels)] / 255
        if not torch.allclose(_centre(pixels), expected, atol=1e-3):
            raise bench.BenchError(
                f"{type(processor).__name__} does more to colours than scale and shift them. "
                "Put that step into a module of your own, and give it as FILE.py:FUNCTION."
            )
        shape = pixels.shape[1:]
        same = self.pixels(Image.new("RGB", _UPRIGHT)).shape[1:] == shape
        self.size = (shape[0], shape[1]) if same else None
        """None if it depends on the image."""

    def pixels(self, image: Image.Image) -> Tensor:
        """[channels, height, width] in [0, 1]."""
        levels = 255 * ((self._whole(image) - self._black) / self._gain)[self._to_rgb]
        rounding_only = (levels - levels.round()).abs() < 0.01
        return (torch.where(rounding_only, levels.round(), levels).float() / 255).clamp(0, 1)

    @property
    def recipe(self) -> str:
        settings = sorted(self._processor.to_dict().items())
        words = [_in_words(name, value) for name, value in settings if _GEOMETRY.search(name)]
        grey = "grey" if self._grey else ""
        return ", ".join(filter(None, [f"as for {self._kind}", *words, grey]))

    def at(self, side: int) -> "Pipeline":
        """The processor with every size scaled, so that the same crop has this side."""
        if self.size is None:
            return self
        processor = copy.deepcopy(self._processor)
        for name, sizes in processor.to_dict().items():
            if name in ("size", "crop_size") and sizes:
                scaled = {k: round(v * side / max(self.size)) for k, v in sizes.items() if v}
                setattr(processor, name, type(getattr(processor, name))(**scaled))
        if self._kind == "ConvNext" and _warps(processor) != _warps(self._processor):
            processor = _convnext_at_any_size(processor, warp=_warps(self._processor))
        return Pipeline(processor, self._grey, self._kind)

    def _whole(self, image: Image.Image) -> Tensor:
        image = image.convert("L") if self._grey else image
        return self._processor(image, return_tensors="pt")["pixel_values"][0].double()

    def _of_colour(self, colour: str) -> Tensor:
        return _centre(self._whole(Image.new("RGB", _LYING, colour)))


def size_in_patches(naflex: Any, size: Sequence[int]) -> tuple[int, int]:
    """The height and width to which SigLIP 2's processor scales an image of that size."""
    image = Image.new("RGB", (size[1], size[0]))
    rows, columns = naflex(image, return_tensors="pt")["spatial_shapes"][0].tolist()
    return rows * naflex.patch_size, columns * naflex.patch_size


def for_squares(naflex: Any) -> Pipeline:
    """SigLIP 2's processor keeps each image's shape, but a run has one: the central square."""
    from transformers import BitImageProcessor

    side, _ = size_in_patches(naflex, (naflex.patch_size,) * 2)
    processor = BitImageProcessor(
        size={"shortest_edge": side},
        crop_size={"height": side, "width": side},
        resample=naflex.resample,
        **{name: getattr(naflex, name) for name in _COLOURS},
    )
    return Pipeline(processor, grey=False, kind="Siglip2 on the central square")


def _warps(convnext: Any) -> bool:
    return convnext.size["shortest_edge"] >= _CONVNEXT_WARPS_FROM


def _convnext_at_any_size(convnext: Any, warp: bool) -> Any:
    """A processor of plain steps that warps or crops as told, and is otherwise `convnext`."""
    from transformers import BitImageProcessor

    side = convnext.size["shortest_edge"]
    square = {"height": side, "width": side}
    return BitImageProcessor(
        size=square if warp else {"shortest_edge": int(side / convnext.crop_pct)},
        crop_size=convnext.to_dict()["crop_size"] if convnext.do_center_crop else square,
        do_convert_rgb=False,
        resample=convnext.resample,
        **{name: getattr(convnext, name) for name in _COLOURS},
    )


def _centre(image: Tensor) -> Tensor:
    """Away from any padding."""
    return image[:, image.shape[1] // 2, image.shape[2] // 2]


def _in_words(name: str, value: Any) -> str:
    if value is None or (name, value) == ("do_resize", True):
        return ""
    if name == "resample":
        return Image.Resampling(value).name.lower()
    if isinstance(value, dict):
        value = " ".join(f"{key} {item}" for key, item in sorted(value.items()) if item)
    return f"{name} {value}"
