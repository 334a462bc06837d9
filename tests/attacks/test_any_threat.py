"""`worst-case` and `minimal` against exact distances, in every norm and domain."""

import numpy as np
import pytest
import torch
from exact_distances import exact_distances
from linear_toys import figure
from torch import nn

import bench

pytestmark = pytest.mark.slow

NORMS = ("l2", "linf", "l1", "l0", "patch")
THREATS = {
    "channels": {"bounds": [(-2, 2), (-1, 3), (0, 10)]},
    "levels": {"bounds": [(0, 255)], "levels": 256},
    "target": {"bounds": [(0, 1)], "target": 2},
}
CASES = [
    *((norm, "target") for norm in NORMS),
    *((norm, "channels") for norm in ("l2", "linf", "l1", "l0")),
    *((norm, "levels") for norm in ("linf", "l1", "patch")),
]


def linear_case(bounds, samples=40, classes=4):
    """Many values lie on the bounds, and the classes lie several pixels apart."""
    random = torch.Generator().manual_seed(0)
    low, high = (torch.tensor(side).float().view(-1, 1, 1) for side in zip(*bounds, strict=True))
    weight = torch.randn(classes, len(bounds), 7, 7, generator=random)
    shares = 0.5 + 0.4 * torch.randn(samples, *weight.shape[1:], generator=random)
    shares += 0.2 * weight[torch.arange(samples) % classes]
    x = low + (255 * shares.clamp(0, 1)).round() * (high - low) / 255
    layer = nn.Linear(x[0].numel(), classes).requires_grad_(False)
    layer.weight.copy_((weight / (high - low)).flatten(1))
    layer.bias.copy_(-layer.weight @ x.mean(0).flatten())
    model = nn.Sequential(nn.Flatten(), layer)
    return model, x, model(x).argmax(1)


def distances(result):
    return result.samples.sort_values("index").evaded_at.fillna(np.inf).to_numpy()


def telling_radius(exact, norm):
    """Midway between two of the middle distances, or a whole number."""
    if norm in ("l0", "patch"):
        return float(np.quantile(exact, 0.3, method="lower"))
    middle = np.sort(exact)[len(exact) // 3 : -len(exact) // 3]
    at = np.diff(middle).argmax()
    return float(middle[at : at + 2].mean())


@pytest.mark.parametrize(("norm", "threat"), CASES)
def test_linear_models_get_their_exact_figures(norm, threat):
    settings = THREATS[threat] | {"norm": norm, "budget": "quick"}
    model, x, y = linear_case(settings["bounds"])
    kept = y != settings.get("target", -1)
    exact = exact_distances(
        model, x[kept], y[kept], norm, settings["bounds"], settings.get("target")
    )
    if threat == "levels" and norm != "l2":
        exact = np.ceil(exact)
    eps = telling_radius(exact, norm)
    result = bench.evaluate(model, x, y, attack="worst-case", eps=eps, **settings)
    assert 10 < figure(result) < 90
    assert figure(result) == pytest.approx(100 * (exact > eps).mean())
    found = distances(bench.evaluate(model, x, y, attack="minimal", **settings))
    assert (found >= exact * (1 - 1e-6)).all()
    assert np.median(found) <= 1.01 * np.median(exact)


@pytest.mark.parametrize(
    ("attack", "norm"), [("apgd-t", "l1"), ("fab-t", "l1"), ("square", "l0"), ("square", "patch")]
)
def test_single_attacks_reach_the_exact_figure_in_the_sparse_norms(attack, norm):
    model, x, y = linear_case([(0, 1)], classes=2)
    exact = exact_distances(model, x, y, norm)
    eps = telling_radius(exact, norm)
    params = {"square": {"queries": 2000}} if norm == "l0" else {}
    result = bench.evaluate(model, x, y, attack=attack, norm=norm, eps=eps, params=params)
    missed = round((figure(result, attack) / 100 - (exact > eps).mean()) * len(x))
    # Sparse-RS can settle on a good place for a patch that is not the best.
    assert 0 <= missed <= (norm == "patch")


class Coarse(nn.Module):
    """Rounds its inputs and shows only its answer."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        scores = self.model((255 * x).round() / 255)
        return nn.functional.one_hot(scores.argmax(1), scores.shape[1]).float()


@pytest.mark.parametrize("norm", ["l1", "l0"])
def test_hidden_gradients_do_not_help_in_the_sparse_norms(norm):
    model, x, y = linear_case([(0, 1)])
    exact = exact_distances(model, x, y, norm)
    eps, settings = telling_radius(exact, norm), {"norm": norm, "budget": "quick"}
    result = bench.evaluate(Coarse(model), x, y, attack="minimal", eps=eps, **settings)
    assert figure(result, eps=eps) == pytest.approx(100 * (exact > eps).mean())
    assert np.median(distances(result)) == pytest.approx(np.median(exact), rel=0.01)


class Doubting(nn.Module):
    """Of two classes; it rejects unless one leads by `lead`."""

    def __init__(self, model, lead):
        super().__init__()
        self.model, self.lead = model, lead

    def forward(self, x):
        scores = self.model(x)
        return bench.Output(scores, self.lead - (scores[:, 0] - scores[:, 1]).abs())


@pytest.mark.parametrize("norm", NORMS)
def test_distances_go_past_what_is_rejected(norm):
    model, x, y = linear_case([(0, 1)], classes=2)
    x, y = x[y == 0], y[y == 0]
    settings = {"norm": norm, "budget": "quick", "labels": ["a", "b"]}
    found = distances(bench.evaluate(Doubting(model, 2.0), x, y, attack="minimal", **settings))
    model[1].bias[0] += 2.0
    exact = exact_distances(model, x, y, norm)
    assert (found >= exact * (1 - 1e-6)).all()
    assert np.median(found) <= 1.01 * np.median(exact)


@pytest.mark.parametrize("norm", NORMS)
def test_of_several_labels_the_nearest_is_flipped(norm):
    model, x, _ = linear_case([(0, 1)], classes=3)
    y, each = (model(x) > 0).long(), []
    for label in range(3):
        pair = nn.Linear(49, 2).requires_grad_(False)
        for own, whole in zip(pair.parameters(), model.parameters(), strict=True):
            own.zero_()[1] = whole[label]
        each.append(exact_distances([pair], x, y[:, label], norm))
    result = bench.evaluate(
        model, x, y, attack="minimal", norm=norm, budget="quick", exclusive=False
    )
    assert distances(result) == pytest.approx(np.min(each, 0), rel=0.02, abs=1e-4)


def test_an_example_at_256_levels_survives_being_saved_in_8_bits(tmp_path):
    model, x, y = linear_case([(0, 1)])
    settings = {"norm": "l2", "eps": 1.0, "levels": 256, "budget": "quick"}
    bench.evaluate(model, x, y, attack="apgd-ce", keep_adversarial=True, out=tmp_path, **settings)
    (path,) = set(tmp_path.glob("adversarial/*apgd-ce*")) - set(tmp_path.glob("*/*kept-from*"))
    saved = np.load(path)
    pixels = (255 * saved["x"]).round().astype(np.uint8)
    assert np.array_equal(pixels.astype(np.float32) / 255, saved["x"])
    assert (
        0.5
        < np.linalg.norm((saved["x"] - x[saved["index"]].numpy()).reshape(-1, 49), axis=1).max()
        <= 1.00002
    )
