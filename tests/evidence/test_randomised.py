"""Gaussian noise on a linear model of two classes: the chance of being right is Φ(lead / σ)."""

import random

import numpy as np
import pandas as pd
import pytest
import torch
from linear_toys import codes, figure, informative_eps, linear_problem
from plugin_command import bench_command
from torch import nn
from torch.special import ndtr

import bench
from bench.storage.migrations import upgraded_records

pytestmark = pytest.mark.slow

MODEL, X, Y = linear_problem(classes=2, samples=40)
EPS, _ = informative_eps(MODEL, X, Y, "linf")
SLOPE = MODEL[1].weight.diff(dim=0).detach()
SIGMA = 0.1


class Noisy(nn.Module):
    def __init__(self, noise=torch.randn_like, sigma=SIGMA, after=lambda scores: scores):
        super().__init__()
        self.net, self.noise, self.sigma, self.after = MODEL, noise, sigma, after

    def forward(self, x):
        return self.after(self.net(x + self.sigma * self.noise(x)))


def expected(eps):
    lead = MODEL(X).diff()[:, 0].abs().detach()
    return ndtr((lead - eps * SLOPE.abs().sum()) / (SIGMA * SLOPE.norm())).numpy()


def evaluate(model, **settings):
    usual = {"norm": "linf", "eps": EPS, "attack": "worst-case", "budget": "quick"}
    return bench.evaluate(model, X, Y, **usual | settings)


@pytest.mark.parametrize("attack", ["worst-case", "adaptive"])
def test_the_figures_are_the_expected_accuracies_and_an_unlucky_draw_is_no_evasion(attack):
    result = evaluate(Noisy(), eps=[1e-6, EPS], attack=attack, draws=400)
    assert figure(result, "clean") == pytest.approx(100 * expected(0).mean(), abs=1)
    assert figure(result, eps=1e-6) == pytest.approx(figure(result, "clean"), abs=0.1)
    assert figure(result, eps=EPS) == pytest.approx(100 * expected(EPS).mean(), abs=1)
    chances = result.samples[f"correct_at_{EPS:.8g}"]
    assert 100 * chances.mean() == pytest.approx(figure(result, eps=EPS))
    assert np.abs(chances - expected(EPS)).max() < 0.1


@pytest.mark.parametrize("sigma", [0, SIGMA])
def test_records_of_format_2_get_the_chances_that_are_stored_today(sigma):
    model = Noisy(sigma=sigma, after=lambda s: bench.Output(s, 0.05 - s.diff().abs()[:, 0]))
    records = evaluate(model, draws=5).records
    shares = ["rejected_share", "evaded_share", "trial_share", "draw_error"]
    old = records.assign(**dict.fromkeys(["holds"] if sigma else ["holds", *shares], np.nan))
    assert records["holds"].nunique() > 1
    pd.testing.assert_frame_equal(upgraded_records(old, 2), records)


def test_a_random_rejection_stays_an_error_as_eps_goes_to_zero():
    model = Noisy(sigma=0, after=lambda s: bench.Output(s, torch.rand(len(s)) - 0.7))
    result = evaluate(model, eps=1e-6)
    assert figure(result) == figure(result, "clean") == pytest.approx(70, abs=2)


@pytest.mark.parametrize(
    "noise",
    [
        torch.randn_like,
        lambda x: torch.tensor(np.random.randn(*x.shape)).float(),
        lambda x: random.random(),
    ],
)
def test_votes_that_agree_on_clean_inputs_are_still_seen_to_be_random(noise):
    votes = Noisy(noise, 1e-6, lambda scores: 9 * torch.eye(2)[scores.argmax(1)])
    assert "randomised" in codes(evaluate(votes, attack="square", eps=0, draws=2))


def test_a_number_that_is_drawn_and_ignored_makes_no_model_random():
    result = evaluate(Noisy(sigma=0), attack="mka", draws=5)
    assert not codes(result) and "--draws changes nothing" in " ".join(str(result).split())


def test_the_gate_passes_other_draws_and_fails_a_worse_model(tmp_path):
    def check(name, *flags):
        return bench_command("check", tmp_path / name, "--baseline", tmp_path / "b.json", *flags)

    for name, sigma, seed in (("first", SIGMA, 0), ("again", SIGMA, 1), ("worse", 4 * SIGMA, 0)):
        evaluate(Noisy(sigma=sigma), seed=seed, draws=20, out=tmp_path / name)
    assert check("first", "--update").status == 0
    assert check("again", "--tolerance", "0").status == 0
    worse = check("worse")
    assert worse.status == 1 and "clean accuracy fell" in worse.out


def test_one_draw_for_the_whole_batch_widens_the_interval():
    coin = Noisy(sigma=0, after=lambda scores: scores if random.random() < 0.5 else -scores)
    x, y = X.repeat(50, 1, 1, 1)[:500], Y.repeat(50)[:500]
    # One unlucky draw looks like swapped classes, so their order is stated.
    result = bench.evaluate(coin, x, y, labels=["0", "1"], eps=0, attack="mka")
    low, high = (figure(result, "clean", end) for end in ("ci_low", "ci_high"))
    assert low < 50 < high and high - low > 2 * 1.96 * 5  # 100 coins have an error of 5 points


def test_noise_that_acts_only_near_the_boundary_is_seen():
    def near(scores):
        close = scores.diff().abs() < MODEL(X[:16]).diff().abs().min() * 0.99
        return scores + torch.randn_like(scores) * close

    assert "randomised" in codes(evaluate(Noisy(sigma=0, after=near), attack="mka", eps=0, draws=2))
