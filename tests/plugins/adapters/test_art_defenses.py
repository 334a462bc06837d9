import pytest
import torch
from linear_toys import linear_problem

import bench
from bench.plugin.registry import Registry
from bench.testing import check_defense
from bench.testing.toy import toy
from bench_plugins.adapters import art_defenses
from bench_plugins.adapters.art_classes import art_module

MISSING = art_defenses.family().missing
pytestmark = pytest.mark.skipif(bool(MISSING), reason=MISSING)


def named(name):
    return Registry().defenses.get(f"art:{name}")


@pytest.mark.parametrize("name", ["FeatureSqueezing", "jpegcompression", "SpatialSmoothing"])
def test_preprocessors_keep_the_contract(name):
    check_defense(named(name))


@pytest.mark.parametrize(
    ("name", "params"), [("GaussianAugmentation", {"sigma": 0.1}), ("TotalVarMin", {"max_iter": 1})]
)
def test_random_preprocessors_keep_it_too(name, params):
    check_defense(named(name), allow=["randomised"], **params)


def test_the_classifier_sees_exactly_what_art_gives_for_colour_images():
    x = torch.rand(2, 3, 8, 12, generator=torch.Generator().manual_seed(0))
    jpeg = art_module("defences.preprocessor").JpegCompression
    expected = jpeg((0.0, 1.0), quality=30, channels_first=True)(x.numpy())[0]
    params = named("JpegCompression").params(quality=30)
    defended = art_defenses.Preprocessed(
        torch.nn.Identity(), "JpegCompression", params, bench.Domain(channels="first")
    )
    assert torch.equal(defended(x), torch.from_numpy(expected))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("FeatureSqueezing", {"bit_depth": 3}),
        ("JpegCompression", {}),
        ("SpatialSmoothing", {"window_size": 2}),
    ],
)
def test_gradient_attacks_break_a_preprocessor(name, params):
    task = toy()
    result = bench.evaluate(
        task.classifier, task.val[:20].inputs(), task.val[:20].y, main=task.labels.main,
        defense=f"art:{name}", attack="apgd-ce", norm="linf", eps=0.3, budget="quick",
        params={f"art:{name}": params}, exclusive=True,
    )  # fmt: skip
    cells = result.summary.query("defense != 'none'").set_index("attack")
    assert cells.loc["clean", "samples"] == 20, "nothing is held out"
    assert cells.loc["clean", "accuracy"] >= 50
    assert cells.loc["apgd-ce", "accuracy"] == 0


@pytest.mark.parametrize("size", [2, 3, 4])
def test_the_stand_in_for_spatial_smoothing_is_the_same_function(size):
    x = torch.rand(2, 3, 6, 9, generator=torch.Generator().manual_seed(0))
    params = named("SpatialSmoothing").params(window_size=size)
    defended = art_defenses.Preprocessed(
        torch.nn.Identity(), "SpatialSmoothing", params, bench.Domain(channels="first")
    )
    assert torch.equal(art_defenses.median_filtered(x, size), defended(x))


def test_one_that_changes_the_shape_is_refused():
    with pytest.raises(bench.BenchError, match="ThermometerEncoding cannot be used here"):
        named("ThermometerEncoding")


def test_one_for_images_refuses_vectors():
    with pytest.raises(bench.BenchError, match=r"art:JpegCompression .*needs images"):
        bench.evaluate(
            torch.nn.Linear(4, 2), torch.full((2, 4), 0.5), [0, 1],
            defense="art:JpegCompression", attack="mka", eps=0.1,
        )  # fmt: skip


def test_a_preprocessor_sees_each_channels_bounds_as_black_and_white():
    entry, domain = named("FeatureSqueezing"), bench.Domain(((-2.0, 1.0), (0.0, 255.0)))
    params = entry.params(bit_depth=2)
    squeezed = art_defenses.Preprocessed(torch.nn.Identity(), "FeatureSqueezing", params, domain)
    x = torch.tensor([[-1.9, -0.2], [90.0, 240.0]]).view(1, 2, 1, 2)
    assert squeezed(x).flatten().tolist() == pytest.approx([-2, 0, 85, 255], abs=1e-4)


@pytest.mark.parametrize("name", ["JpegCompression", "SpatialSmoothing"])
def test_images_with_channels_last_are_processed_as_images(name):
    x = torch.rand(2, 3, 8, 10, generator=torch.Generator().manual_seed(0), requires_grad=True)
    first, last = (
        art_defenses.Preprocessed(
            torch.nn.Identity(), name, named(name).params(), bench.Domain(channels=channels)
        )
        for channels in ("first", "last")
    )
    expected, seen = first(x), last(x.movedim(1, -1)).movedim(-1, 1)
    assert torch.equal(seen, expected)
    assert torch.equal(*(torch.autograd.grad(y.square().sum(), x)[0] for y in (seen, expected)))


def test_one_for_images_needs_to_know_their_channel_axis():
    model, x, y = linear_problem(shape=(3, 3, 9), samples=4)
    settings = {"defense": "art:SpatialSmoothing", "attack": "mka", "eps": 0.1, "budget": "quick"}
    with pytest.raises(bench.BenchError, match="--channels last"):
        bench.evaluate(model, x, y, **settings)
    assert not bench.evaluate(model, x, y, channels="first", **settings).failed
