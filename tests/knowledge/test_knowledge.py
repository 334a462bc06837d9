import copy
import math
import pickle
import random

import numpy as np
import pytest
import torch
from random_logic import all_vectors, as_rule, random_formula, satisfied, truth

from bench import BenchError, Knowledge, Labels

OPERATORS = ("not", "and", "or", "->", "<->", "exactly_one", "exactly_one_dnf")
TOY = """cat -> animal
motorbike -> vehicle
vehicle -> not animal
cat or animal or motorbike or vehicle"""
TOY_LABELS = ("cat", "animal", "motorbike", "vehicle")


def over_many(operator, count):
    names = [f"c{i}" for i in range(count)]
    return Knowledge.from_text(f"{operator}({', '.join(names)})", names)


@pytest.mark.parametrize(
    ("knowledge", "outputs", "expected"),
    [
        (Knowledge.from_text("cat -> animal", TOY_LABELS[:2]), [0.9, 0.8], 0.18),
        (Knowledge.from_text(TOY, TOY_LABELS), [0.9, 0.8, 0.1, 0.3], 0.5026),
        (over_many("exactly_one_dnf", 3), [0.9, 0.2, 0.1], 0.342898688),
        (over_many("exactly_one", 3), [0.9, 0.2, 0.1], 0.598),
        (over_many("exactly_one", 100), [0.01] * 100, 0.996302704),
    ],
)
def test_the_loss_has_the_worked_values(knowledge, outputs, expected):
    assert knowledge.loss([outputs]).item() == pytest.approx(expected, abs=1e-9)
    logits = torch.tensor([outputs]).logit()
    assert knowledge.loss_from_logits(logits).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("seed", range(30))
def test_any_formula_loses_one_less_its_product_truth(seed):
    names = list("abcde")
    formula = ("not", random_formula(random.Random(seed), names, 3, OPERATORS))
    knowledge = Knowledge.from_text(f"2.5: {as_rule(formula)}", names)
    p = torch.rand(8, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    expected = 2.5 * (1 - truth(formula, dict(zip(names, p.T, strict=True))))
    torch.testing.assert_close(knowledge.loss(p), expected)
    torch.testing.assert_close(knowledge.loss_from_logits(p.logit()), expected)


@pytest.mark.parametrize("count", [1, 2, 12, 13, 25, 150])
def test_exclusion_follows_eqs_12_and_13_at_any_width(count):
    p = torch.rand(3, count, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    p = p * min(1, 2 / count)
    alone = (1 - p).prod(1, keepdim=True) / (1 - p)
    torch.testing.assert_close(over_many("exactly_one_dnf", count).loss(p), (1 - p * alone).prod(1))
    expected = (1 - p).prod(1) + (p * (1 - alone)).sum(1)
    torch.testing.assert_close(over_many("exactly_one", count).loss(p), expected)


@pytest.mark.parametrize("size", [20.0, 60.0, 1e4])
def test_saturated_logits_keep_the_value_and_the_gradient_of_the_logarithm(size):
    logits = torch.tensor([[size] + [-size] * 99], requires_grad=True)
    log_loss = over_many("exactly_one", 100).log_loss_from_logits(logits)
    # To first order: the chance that the first is off, and twice that of each other being on.
    assert log_loss.item() == pytest.approx(math.log(199) - size, rel=1e-6)
    log_loss.backward()
    expected = torch.tensor([[-1 / 199] + [2 / 199] * 99])
    torch.testing.assert_close(logits.grad, expected, rtol=5e-3, atol=0)


@pytest.mark.parametrize("operator", ["exactly_one", "exactly_one_dnf"])
def test_a_one_hot_has_no_loss_and_finite_gradients(operator):
    knowledge, p = over_many(operator, 20), torch.eye(20).requires_grad_()
    logits = p.detach().logit().requires_grad_()
    loss = knowledge.loss(p).sum() + knowledge.loss_from_logits(logits).sum()
    (loss + knowledge.log_loss_from_logits(logits).sum()).backward()
    assert loss == 0
    assert p.grad.isfinite().all() and logits.grad.isfinite().all()


def test_a_nan_logit_gives_a_nan_loss_and_not_an_accepted_one():
    logits = torch.tensor([[torch.nan, 0, 0, 0]])
    assert Knowledge.from_text(TOY, TOY_LABELS).log_loss_from_logits(logits).isnan()


def test_rule_losses_are_weighted_and_in_the_order_of_the_rules():
    knowledge = Knowledge.from_text("10: exactly_one(a, b, c)\na -> b # why", list("abc"))
    logits = torch.tensor([[0.9, 0.2, 0.1]]).logit()
    assert knowledge.rules == ("exactly_one(a, b, c)", "a -> b")
    assert knowledge.rule_losses_from_logits(logits)[0].tolist() == pytest.approx([5.98, 0.72])
    assert knowledge.reweighted([0, 2]).loss_from_logits(logits).item() == pytest.approx(1.44)


@pytest.mark.parametrize("weights", [[1], [1, 1, 1, -1], [0] * 4, [1, 1, 1, math.nan]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(BenchError, match="weights"):
        Knowledge.from_text(TOY, TOY_LABELS).reweighted(weights)


def test_the_digest_follows_the_meaning_and_not_the_spelling():
    def digest(text):
        return Knowledge.from_text(text, Labels(("a", "b"), (0, 1), False)).digest

    assert digest("a -> b") == digest("A ⇒ B # comment")
    assert len({digest("a -> b"), digest("b -> a"), digest("2: a -> b")}) == 3


@pytest.mark.parametrize("compiler", ["tnorm", "proof"])
def test_it_can_be_copied_and_pickled_after_use_and_has_no_state(compiler):
    knowledge = Knowledge.from_text(TOY, TOY_LABELS, compiler)
    knowledge.nearest_consistent([0] * 4, {})
    copied, p = pickle.loads(pickle.dumps(copy.deepcopy(knowledge))), np.full((1, 4), 0.3)
    assert copied.loss(p) == knowledge.loss(p) and copied.loss(p).dtype == torch.float64
    assert not copied.state_dict()


@pytest.mark.parametrize(
    ("outputs", "message"), [([[0.5] * 3], "4 labels"), ([0.5] * 4, "shape"), ([[3] * 4], "logits")]
)
def test_outputs_that_do_not_fit_are_refused(outputs, message):
    with pytest.raises(BenchError, match=message):
        Knowledge.from_text(TOY, TOY_LABELS).loss(outputs)


@pytest.mark.parametrize("seed", range(25))
def test_the_nearest_consistent_vector_is_as_near_as_brute_force_finds(seed):
    draws, names = random.Random(seed), list("abcdef")
    formulas = [random_formula(draws, names, 2, OPERATORS) for _ in range(3)]
    knowledge = Knowledge.from_text("\n".join(map(as_rule, formulas)), names)
    start, label, value = [draws.randint(0, 1) for _ in names], draws.randrange(6), seed % 2
    allowed = [v for v in all_vectors(6)[satisfied(formulas, names)].tolist() if v[label] == value]
    nearest = knowledge.nearest_consistent(start, {label: value})
    if allowed:
        assert list(nearest) in allowed
        assert math.dist(nearest, start) == min(math.dist(vector, start) for vector in allowed)
    else:
        assert nearest is None


def test_repair_takes_clipped_gradient_steps_on_arrays():
    knowledge, p = Knowledge.from_text("a -> b", ["a", "b"]), np.array([[0.9, 0.2], [1.0, 0.95]])
    np.testing.assert_allclose(knowledge.repair(p, 0.1, 1), [[0.82, 0.29], [0.995, 1.0]])
    np.testing.assert_allclose(knowledge.repair(p, 0.1, 3, fixed=[0]), [[0.9, 0.47], [1.0, 1.0]])


def test_repair_is_differentiable_and_runs_without_gradients_too():
    knowledge = Knowledge.from_text(TOY, TOY_LABELS)
    p = torch.tensor([[0.7, 0.3, 0.4, 0.5]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda p: knowledge.repair(p, 0.1, 3), p)
    expected = knowledge.repair(p)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            torch.testing.assert_close(knowledge.repair(p + 0), expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_same_loss():
    knowledge, logits = over_many("exactly_one", 30), torch.linspace(-5, 5, 60).view(2, 30)
    expected = knowledge.loss_from_logits(logits)
    torch.testing.assert_close(knowledge.cuda().loss_from_logits(logits.cuda()).cpu(), expected)


@pytest.mark.parametrize("compiler", ["tnorm", "proof"])
def test_the_least_loss_of_a_box_is_below_its_points_and_exact_at_a_point(compiler):
    draws, names, generator = random.Random(0), list("abcde"), torch.Generator().manual_seed(0)
    for _ in range(10):
        rules = [f"({as_rule(random_formula(draws, names, 3, OPERATORS))}) or e" for _ in range(2)]
        knowledge = Knowledge.from_text("\n".join([*rules, "a or b"]), names, compiler)
        logits, below, above = 4 * torch.randn(3, 200, 5, generator=generator).double()
        loss = knowledge.loss_from_logits(logits)
        assert torch.allclose(knowledge.least_loss(logits, logits), loss, rtol=1e-9, atol=0)
        low, high = logits - 1 / below.relu(), logits + above.relu()  # some are infinite
        assert (knowledge.least_loss(low, high) <= loss * (1 + 1e-9)).all()
