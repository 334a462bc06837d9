import numpy as np
import pytest
import torch
from digits_defenses import TEST, VAL, fitted
from linear_toys import DUAL, figure, linear_problem
from scipy.optimize import minimize
from scipy.special import expit, logit, logsumexp, softmax

import bench
from bench_defenses.confidence import CONFIDENCE, ConfidenceMargin

EXCLUSIVE = bench.Labels(tuple("abcde"), (1, 2, 4), True)
SEVERAL = bench.Labels(tuple("abcde"), (1, 2, 4), False)
SCORES = 3 * torch.randn(200, 5, generator=torch.Generator().manual_seed(0))


def test_the_margin_is_the_log_odds_against_the_top_probability_of_the_main_labels():
    main = SCORES[:, [1, 2, 4]].double().numpy()
    top, least_sure = softmax(main, 1).max(1), expit(abs(main)).min(1)
    np.testing.assert_allclose(ConfidenceMargin(EXCLUSIVE)(SCORES), -logit(top), atol=1e-5)
    np.testing.assert_allclose(ConfidenceMargin(SEVERAL)(SCORES), -logit(least_sure), atol=1e-5)


def test_it_rejects_the_least_probable_tenth():
    defended = fitted(CONFIDENCE)
    scores, margin = defended(VAL.inputs())
    least = scores.double().softmax(1).amax(1).argsort()[:20]
    assert set((margin > 0).nonzero()[:, 0].tolist()) == set(least.tolist())
    assert torch.equal(defended(TEST.inputs()).scores, defended.classifier(TEST.inputs()))


@pytest.mark.parametrize("labels", [EXCLUSIVE, SEVERAL])
def test_saturation_hides_neither_order_nor_gradient(labels):
    scores = (torch.tensor([[500.0], [501.0]]) * torch.tensor([0, 1, -1, 0, -2])).requires_grad_()
    margin = ConfidenceMargin(labels)(scores)
    assert margin[0] > margin[1]
    assert (torch.autograd.grad(margin.sum(), scores)[0].abs().sum(1) >= 1).all()


@pytest.mark.parametrize("labels", [EXCLUSIVE, SEVERAL])
def test_the_least_margin_is_that_of_a_boxs_best_corner(labels):
    margin, low, high = ConfidenceMargin(labels, 0.5), SCORES.double(), SCORES.double()
    high = high + SCORES.flip(0).abs()
    corners = torch.cartesian_prod(*[torch.tensor([False, True])] * 5)
    least = torch.stack([margin(torch.where(corner, high, low)) for corner in corners]).amin(0)
    torch.testing.assert_close(margin.least_margin(low, high), least)
    assert (margin.least_margin(low - torch.inf, high + torch.inf) == -torch.inf).all()


def run(model, x, y, **settings):
    given = {"x_val": x, "y_val": y, "attack": "worst-case", "threat": "white-box"}
    return bench.evaluate(model, x, y, defense="confidence", reject_rate=0.2, **given | settings)


def needed_log_odds(model, x):
    """Halfway between the surest rejected sample's and the next, at a rate of 20%."""
    ranked = np.sort(logit(softmax(model(x).detach().double().numpy(), 1).max(1)))
    return ranked[len(x) // 5 - 1 : len(x) // 5 + 1].mean()


@pytest.mark.slow
@pytest.mark.parametrize(("norm", "eps"), [("l2", 0.15), ("linf", 0.03)])
def test_with_two_classes_the_worst_case_meets_its_closed_form(norm, eps):
    model, x, y = linear_problem(classes=2, samples=200)
    needed = needed_log_odds(model, x)
    lead = model(x).diff().abs()[:, 0].detach()
    reach = eps * model[-1].weight.detach().diff(dim=0).norm(p=DUAL[norm])
    exact = 100 * float(((lead > needed) & (reach - lead < needed)).float().mean())
    result = run(model, x, y, norm=norm, eps=eps)
    assert 10 < exact < 70
    assert figure(result, defense="confidence") == pytest.approx(exact, abs=0.01)


@pytest.mark.slow
def test_with_more_classes_the_worst_case_meets_the_convex_optimum_and_bounds_the_certificate():
    model, x, y = linear_problem(classes=4, shape=(1, 3, 3), samples=100)
    model[-1].weight.data *= 6
    model[-1].bias.data *= 6
    eps, needed = 0.04, needed_log_odds(model, x)
    weight, scores = model[-1].weight.detach().double().numpy(), model(x).detach().double().numpy()
    assert needed > 0  # so a class with those log-odds is also the answer

    def best_log_odds(clean, target):
        def against(delta):
            moved = clean + weight @ delta
            others = np.delete(moved, target)
            slope = softmax(others) @ np.delete(weight, target, 0) - weight[target]
            return logsumexp(others) - moved[target], slope

        return -minimize(against, np.zeros(9), jac=True, bounds=[(-eps, eps)] * 9).fun

    holds = [
        logit(softmax(clean).max()) > needed
        and all(best_log_odds(clean, target) < needed for target in {0, 1, 2, 3} - {own})
        for clean, own in zip(scores, y.tolist(), strict=True)
    ]
    result = run(model, x, y, norm="linf", eps=eps, certify=True)
    assert 10 < sum(holds) < 70
    assert figure(result, defense="confidence") == pytest.approx(sum(holds), abs=0.01)
    assert 0 < figure(result, "certified", defense="confidence") <= sum(holds)


def test_it_needs_no_stand_in_and_raises_no_doubt():
    model, x, y = linear_problem(classes=4, shape=(1, 3, 3), samples=20)
    row = run(model, x, y, norm="linf", eps=0.02, budget="quick").manifest.rows[1]
    assert (row.defense, row.stand_ins, row.findings) == ("confidence", [], {})
