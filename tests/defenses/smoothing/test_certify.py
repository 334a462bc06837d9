from dataclasses import replace

import pytest
import torch
from linear_toys import Function
from scipy.stats import chi2, norm
from smoothed_models import SIGMA, at_distances, claim_on, half_spaces, vote_on

import bench
from bench.testing import check_certifier
from bench_defenses.smoothing import COHEN, SMOOTHING

VOTE = vote_on(half_spaces())


@pytest.mark.parametrize("distance", [0.5 * SIGMA, 1.5 * SIGMA])
def test_false_radii_on_a_linear_model_stay_within_the_probability(distance):
    """The bound is tight here. Without a share of α for each look, twice as many are false."""
    claim = claim_on(VOTE, at_distances([distance] * 600), 1.0, alpha=0.1, votes=512)
    radii = COHEN.largest_radii(claim)
    assert 0.02 < (radii > distance).double().mean() <= 0.1
    assert radii.median() > distance - 0.2 * SIGMA


def test_certificates_at_all_radii_fail_only_where_the_largest_radius_does():
    x, params = at_distances([SIGMA] * 40), {"alpha": 0.3, "votes": 256}
    largest = COHEN.largest_radii(claim_on(VOTE, x, 1.0, **params))
    for eps in (0.8 * SIGMA, 0.9 * SIGMA, SIGMA, 1.05 * SIGMA):
        claim = claim_on(VOTE, x, eps, **params)
        assert torch.equal(COHEN.run(claim).certified, largest > claim.reach)


def test_it_stops_early_both_where_a_sample_clearly_holds_and_where_it_clearly_does_not():
    sizes, model = [], half_spaces()
    model.register_forward_hook(lambda _layer, x, _scores: sizes.append(len(x[0])))
    found = COHEN.run(claim_on(vote_on(model), at_distances([9 * SIGMA, 0]), 2 * SIGMA))
    assert (found.certified.tolist(), sum(sizes)) == ([True, False], 625 + 39)


def test_a_samples_radius_depends_on_the_seed_and_not_on_other_samples_or_the_batch_size():
    x = at_distances([SIGMA] * 4)

    def radii(x, vote=VOTE, seed=0):
        return COHEN.largest_radii(claim_on(vote, x, 1.0, seed=seed, votes=200))

    assert torch.equal(radii(x[2:].flip(0), vote_on(half_spaces(), batch_size=9)), radii(x)[[3, 2]])
    assert not torch.equal(radii(x, seed=1), radii(x))


@pytest.mark.parametrize(("name", "order"), [("l1", torch.inf), ("linf", 1)])
def test_other_norms_get_the_radius_of_the_l2_ball_that_holds_theirs(name, order):
    """Each weight vector is the one for which that norm's longest step matters."""
    model = half_spaces(16)
    if name == "linf":
        model.weight.copy_(torch.tensor([[0.25], [-0.25]]))
    x = SIGMA * model.weight[:1]
    exact = float(SIGMA / model.weight[0].norm(p=order))
    assert 0.9 * exact < COHEN.largest_radii(claim_on(vote_on(model), x, 1.0, name)) < exact


def test_a_hole_that_the_noise_falls_into_limits_the_radius():
    """The model is right but for a disc round the sample, which a fifth of the votes hit."""
    squared = SIGMA**2 * chi2.ppf(0.2, 2)
    model = Function(lambda x: torch.stack([x.square().sum(1) - squared, 0 * x[:, 0]], 1))
    radius = COHEN.largest_radii(claim_on(vote_on(model), torch.zeros(1, 2), 1.0))
    assert 0.9 < radius / (SIGMA * norm.ppf(0.8)) < 1


def test_a_radius_that_so_few_votes_can_never_show_is_not_applicable():
    with pytest.raises(bench.NotApplicable, match=r"10,000 votes can certify at most 0\.317"):
        COHEN.run(claim_on(VOTE, at_distances([1.0]), 4 * SIGMA))


def test_it_serves_no_subclass_and_no_wrapper():
    class Clipping(type(VOTE)):
        def __init__(self):
            torch.nn.Module.__init__(self)

    models = VOTE, Clipping(), torch.nn.Sequential(VOTE)
    assert [COHEN.serves(model, None) for model in models] == [True, False, False]


def test_it_passes_the_kit():
    check_certifier(COHEN, vote=SMOOTHING, votes=128)


def test_the_kit_finds_a_probability_that_is_understated_and_radii_that_are_too_large():
    understated = replace(COHEN, failure_probability=lambda params: 1e-3)
    with pytest.raises(AssertionError, match=r"a false certificate.* of 12 seeds"):
        check_certifier(understated, vote=SMOOTHING, votes=128, alpha=0.5)
    doubled = replace(COHEN, largest_radii=lambda claim: 2 * COHEN.largest_radii(claim))
    with pytest.raises(AssertionError, match="a false certificate"):
        check_certifier(doubled, vote=SMOOTHING, votes=128)
