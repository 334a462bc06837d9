"""`--image-size` shows a model the same part of an image as its own processor does."""

import numpy as np
import pytest
import torch
from PIL import Image

from bench_plugins.loaders.image_processor import Pipeline, _convnext_at_any_size

transformers = pytest.importorskip("transformers")


def convnext(side, **more):
    size = {"shortest_edge": side}
    return transformers.ConvNextImageProcessor(size=size, image_mean=[0.3, 0.5, 0.6], **more)


def ramps(width, height):
    """Red tells a pixel's column, and green its row."""
    rows, columns = np.meshgrid(*(np.linspace(0, 255, n) for n in (height, width)), indexing="ij")
    return Image.fromarray(np.stack([columns, rows, 0 * rows], 2).round().astype(np.uint8))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("own", "side"), [(224, 96), (224, 384), (256, 512), (384, 128), (400, 448)]
)
@pytest.mark.parametrize("image", [ramps(900, 500), ramps(300, 420)])
def test_a_convnext_sees_the_same_part_on_either_side_of_384(own, side, image):
    processor = convnext(own, crop_pct=0.75)
    expected = processor(image, do_normalize=False, return_tensors="pt").pixel_values[0]
    pipeline = Pipeline(processor, grey=False).at(side)
    pixels = pipeline.pixels(image)
    assert pixels.shape == (3, side, side) and pipeline.recipe.startswith("as for ConvNext")
    for ends, its_ends in zip(
        *(part.flatten(1).aminmax(dim=1) for part in (pixels, expected)), strict=True
    ):
        torch.testing.assert_close(ends, its_ends, atol=0.01, rtol=0)


@pytest.mark.parametrize("side", [50, 390])
def test_the_plain_steps_give_convnexts_own_pixels(side):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (211, 333, 3), np.uint8))
    own = convnext(side, crop_pct=0.9, resample=Image.Resampling.BILINEAR)
    plain = _convnext_at_any_size(own, warp=side > 384)
    assert torch.equal(*(one(image, return_tensors="pt").pixel_values for one in (own, plain)))
