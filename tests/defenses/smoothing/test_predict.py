import pytest
import torch
from linear_toys import Function
from scipy.stats import binomtest, kstest
from smoothed_models import SIGMA, at_distances, half_spaces, vote_on

import bench


def test_a_tied_vote_is_accepted_no_more_often_than_alpha_over_all_its_looks():
    """At the boundary either class may be the wrong one, so every accepted answer counts."""
    with bench.seeded(0):
        margin = vote_on(half_spaces(), alpha=0.01)(at_distances([0.0] * 4000)).margin
    assert 0 < (margin <= 0).sum() <= 0.01 * len(margin)


def test_it_abstains_where_two_classes_share_the_lead_and_the_true_one_trails():
    scores = Function(lambda x: torch.stack([0 * x[:, 0] - 9, x[:, 0], -x[:, 0]], 1))
    with bench.seeded(0):
        assert (vote_on(scores, classes=3)(at_distances([0.0] * 50)).margin > 0).all()


def test_a_clear_vote_stops_at_its_first_look_with_the_binomial_tests_margin():
    sizes, model = [], half_spaces()
    model.register_forward_hook(lambda _layer, x, _scores: sizes.append(len(x[0])))
    scores, margin = vote_on(model)(at_distances([-10 * SIGMA]))
    assert (sum(sizes), int(scores.argmax())) == (16, 1)
    assert float(margin.exp()) == pytest.approx(binomtest(16, 16).pvalue / (0.001 / 5), rel=1e-4)


def test_each_call_has_fresh_noise_which_torchs_seed_repeats_at_any_batch_size():
    x, vote = at_distances([0.02] * 8), vote_on(half_spaces())
    in_sevens = vote_on(half_spaces(), batch_size=7)
    with bench.seeded(0):
        first, second = vote(x).scores, vote(x).scores
    with bench.seeded(0):
        again = in_sevens(x).scores
    assert torch.equal(first, again) and not torch.equal(first, second)


def test_the_noise_is_gaussian_and_is_not_clipped():
    seen, model = [], half_spaces()
    model.register_forward_hook(lambda _layer, x, _scores: seen.append(x[0]))
    with bench.seeded(0):
        vote_on(model)(torch.zeros(10, 2))
    assert kstest(torch.cat(seen).flatten() / SIGMA, "norm").pvalue > 0.01


def test_a_tie_of_scores_is_a_vote_for_no_class():
    constant = Function(lambda x: x.new_zeros(len(x), 2))
    assert (vote_on(constant)(at_distances([1.0])).margin > 0).all()


def test_nan_under_noise_is_an_error_and_no_vote():
    with pytest.raises(bench.BenchError, match="NaN or infinity for a noisy input"):
        vote_on(Function(torch.sqrt))(torch.zeros(1, 2))


def test_too_few_votes_for_alpha_are_refused():
    with pytest.raises(bench.BenchError, match="would always abstain"):
        vote_on(half_spaces(), votes=16, alpha=1e-6)
