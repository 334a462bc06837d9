"""More effort, or one more search, can only add evasions."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn

import bench

pytestmark = pytest.mark.slow

EFFORTS = 1, 2, 4
KEY = 0.0123
# Only this search knows the one change that `Trapdoor` gives way to.
PLUGIN = f"""
from pathlib import Path

import bench

def knowing(problem, trial):
    Path(__file__).with_name("ran").touch()
    x = problem.x.clone()
    x[:, 0] = 0.5 + {KEY}
    return x

def wandering(problem, trial):
    Path(__file__).with_name("ran").touch()
    return problem.ball.random_start(problem.x, problem.random)

@bench.hookimpl
def register_searches():
    return [
        bench.Search(name="knowing", run=knowing, needs="scores"),
        bench.Search(name="wandering", run=wandering),
    ]
"""


class Rippled(nn.Module):
    """Its loss has many local maxima, so that what a search finds depends on its luck."""

    def __init__(self, seed):
        super().__init__()
        random = torch.Generator().manual_seed(seed)
        self.register_buffer("slopes", torch.randn(16, 3, generator=random))
        self.register_buffer("waves", 30 * torch.randn(16, 32, generator=random))
        self.register_buffer("heights", 0.02 * torch.randn(32, 3, generator=random))

    def forward(self, x):
        return (x - 0.5) @ self.slopes + (x @ self.waves).sin() @ self.heights


class Trapdoor(Rippled):
    """Gives its least likely class where the first value is the key and the second is high."""

    def forward(self, x):
        scores = super().forward(x)
        is_open = ((x[:, :1] - 0.5 - KEY).abs() < 1e-7) & (x[:, 1:2] > 0.6)
        return torch.where(is_open, -scores, scores)


def samples_of(model, attack, count=40, **settings):
    x = torch.rand(count, 16, generator=torch.Generator().manual_seed(0))
    x[:, 0] = 0.5
    result = bench.evaluate(model, x, model(x).argmax(1), attack=attack, **settings)
    assert not result.failed
    return result.samples.sort_values("index")


def broken(samples):
    return set(samples["index"][samples.evaded_at.notna()])


@pytest.mark.parametrize(
    ("norm", "eps", "budget"),
    [("l2", 0.12, "quick"), ("linf", 0.04, "standard")],  # the last goes past the standard rounds
)
def test_what_worst_case_breaks_it_breaks_at_every_higher_effort(norm, eps, budget):
    settings = {"norm": norm, "eps": eps, "budget": budget}
    found = [
        broken(samples_of(Rippled(0), "worst-case", params={"worst-case": own}, **settings))
        for own in ({"effort": effort} for effort in EFFORTS)
    ]
    assert 5 < len(found[0]) < 35
    assert all(less <= more for less, more in pairwise(found))


@pytest.mark.parametrize(("norm", "radii"), [("linf", {"eps": 0.04}), ("l2", {})])
def test_no_distance_of_minimal_grows_with_the_effort(norm, radii):
    settings = {"norm": norm, "budget": "quick", **radii}
    found = [
        samples_of(Rippled(0), "minimal", params={"minimal": own}, **settings).evaded_at.to_numpy()
        for own in ({"effort": effort} for effort in EFFORTS)
    ]
    assert np.isfinite(found[0]).all() and (found[-1] < found[0]).any()
    assert all((more <= less).all() for less, more in pairwise(found))


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "added.py").write_text(PLUGIN)
    return tmp_path / "added.py"


@pytest.mark.parametrize("attack", ["worst-case", "adaptive"])
def test_an_added_search_runs_only_when_named_and_is_credited_with_what_it_adds(plugin, attack):
    settings = {"norm": "linf", "eps": 0.04, "budget": "quick", "plugin": plugin}
    without = samples_of(Trapdoor(0), attack, **settings)
    assert not plugin.with_name("ran").exists()
    assert without.search.notna().equals(without.evaded_at.notna())

    added = samples_of(Trapdoor(0), attack, search="knowing", **settings)
    assert plugin.with_name("ran").exists()
    assert broken(without) < broken(added)
    assert set(added["index"][added.search == "knowing"]) == broken(added) - broken(without)


def test_with_an_added_search_less_than_the_standard_effort_breaks_no_more(plugin):
    settings = {"norm": "linf", "eps": 0.04, "plugin": plugin, "search": "wandering"}
    less, more = (
        broken(samples_of(Rippled(0), "worst-case", params={"worst-case": own}, **settings))
        for own in ({"effort": 0.25}, {"effort": 1})
    )
    assert set() < less <= more


@pytest.mark.parametrize("seed", range(2))
def test_a_useless_search_takes_no_evasion_away(plugin, seed):
    settings = {"norm": "linf", "eps": 0.04, "budget": "quick", "plugin": plugin}
    without = samples_of(Rippled(seed), "worst-case", **settings)
    added = samples_of(Rippled(seed), "worst-case", search="wandering", **settings)
    assert plugin.with_name("ran").exists()
    assert set() < broken(without) <= broken(added)
