"""What users of other tools have reported. Each gives the right number or names its cause."""

import copy
import random

import numpy as np
import pytest
import torch
from linear_toys import codes, figure, informative_eps, linear_problem
from torch import nn

import bench

pytestmark = pytest.mark.slow

MODEL, X, Y = linear_problem()
EPS, EXACT = informative_eps(MODEL, X, Y, "linf")


class Wrapped(nn.Module):
    def __init__(self, after=lambda scores: scores, before=lambda x: x, model=MODEL):
        super().__init__()
        self.model, self.before, self.after = model, before, after

    def forward(self, x):
        return self.after(self.model(self.before(x)))


def evaluate(model=MODEL, x=X, y=Y, **settings):
    defaults = {"norm": "linf", "eps": EPS, "attack": "all", "budget": "quick"}
    return bench.evaluate(model, x, y, **defaults | settings)


@pytest.mark.parametrize("classes", [2, 3, 1000])
def test_any_number_of_classes(classes):
    model, x, y = linear_problem(classes=classes, samples=20)
    eps, exact = informative_eps(model, x, y, "linf")
    result = evaluate(model, x, y, eps=eps)
    assert not result.failed
    assert figure(result) == pytest.approx(exact)


def test_one_logit_for_two_classes():
    model, x, y = linear_problem(classes=2)
    eps, exact = informative_eps(model, x, y, "linf")
    single = Wrapped(lambda scores: scores[:, 1] - scores[:, 0], model=model)
    assert figure(evaluate(single, x, y, eps=eps)) == pytest.approx(exact)


@pytest.mark.parametrize("after", [lambda s: (s, s[:, :2].sum()), lambda s: {"logits": s, "a": 1}])
def test_logits_inside_a_tuple_or_a_dict(after):
    assert figure(evaluate(Wrapped(after))) == pytest.approx(EXACT)


@pytest.mark.parametrize("after", [lambda s: s.softmax(1), torch.sigmoid])
def test_probabilities_give_the_right_number_and_are_pointed_out(after):
    result = evaluate(Wrapped(after), exclusive=True)
    assert figure(result) == pytest.approx(EXACT)
    assert "probabilities" in codes(result)


def test_half_precision():
    model = copy.deepcopy(MODEL).half()
    exact_model = copy.deepcopy(model).float()
    y = exact_model(X).argmax(1)
    eps, exact = informative_eps(exact_model, X, y, "linf")
    assert figure(evaluate(model, X, y, eps=eps)) == pytest.approx(exact)
    assert model[-1].weight.dtype == torch.half


@pytest.mark.parametrize(
    ("before", "code"),
    [
        (lambda x: (x * 2**20).round() / 2**20, "zero-gradients"),
        (lambda x: torch.from_numpy(x.numpy()), "zero-gradients"),
        (lambda x: x.detach(), "zero-gradients"),
        (lambda x: x + (x - x).sqrt(), "nan-gradients"),
    ],
)
@pytest.mark.parametrize("attack", ["adaptive", "worst-case"])
def test_useless_gradients_are_pointed_out_and_queries_find_the_truth(before, code, attack):
    result = evaluate(Wrapped(before=before), attack=attack, budget="standard")
    assert code in codes(result)
    assert figure(result) <= EXACT + 100 / len(X) + 1e-9


def test_gradient_attacks_are_not_applicable_without_gradients():
    result = evaluate(Wrapped(before=lambda x: x.detach()), attack="apgd-ce")
    assert figure(result, "apgd-ce", "status") == "n/a"
    assert "no gradients" in str(result)


def test_a_query_attack_that_beats_the_gradients_is_pointed_out():
    misleading = Wrapped(before=lambda x: 2 * x.detach() - x)
    result = evaluate(misleading, attack="mka,square", budget="standard")
    assert "masked-gradients" in codes(result)


def test_a_transfer_attack_that_beats_the_white_box_one_is_pointed_out():
    misleading = Wrapped(before=lambda x: 2 * x.detach() - x)
    result = evaluate(misleading, attack="mka", surrogate=MODEL)
    assert figure(result, "mka", threat="transfer") < figure(result, "mka", threat="white-box")
    assert "masked-gradients" in codes(result)


def test_an_attack_that_was_still_gaining_is_pointed_out():
    model, x, y = linear_problem(classes=2, shape=(1, 20, 20), samples=300)
    settings = {"attack": "square", "eps": 0.05, "params": {"square": {"queries": 30}}}
    assert "not-converged" in codes(evaluate(model, x, y, **settings))


def test_a_sound_model_draws_no_diagnostic():
    assert codes(evaluate(eps=[EPS, 2 * EPS])) == set()


def test_accuracy_that_does_not_fall_with_eps_is_pointed_out():
    stuck = Wrapped(before=lambda x: x.detach() + 0 * x)
    assert "flat-in-eps" in codes(evaluate(stuck, attack="mka", eps=[0.1, 0.2]))


def test_outputs_that_depend_on_the_batch_are_pointed_out():
    result = evaluate(Wrapped(lambda s: s - s.mean(0)), attack="mka", batch_size=20)
    assert "batch-dependent" in codes(result)


def test_nan_for_an_allowed_input_is_an_error_and_not_a_robust_sample():
    def poisoned(x):
        return x + 0 * (x - X.min() + 1e-4).log()  # NaN below the darkest clean pixel

    result = evaluate(Wrapped(before=poisoned), attack="adaptive")
    assert result.failed
    assert figure(result, column="status") == "n/a"
    assert "NaN" in str(result)


@pytest.mark.parametrize(("x", "cause"), [(X * 255, "255"), ((X - 0.5) / 0.1, "normalis")])
def test_inputs_outside_the_unit_range_are_refused_with_the_fix(x, cause):
    with pytest.raises(bench.BenchError, match=cause):
        evaluate(x=x)


def test_rounding_just_below_zero_is_accepted():
    x = X.clone()
    x[0, 0, 0, 0] = -3e-8
    assert not evaluate(x=x, attack="apgd-ce").failed


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("shape", [(5, 5, 3), (3, 2, 9), (20,), (1,), (2, 7), (2, 2, 3, 3)])
def test_channels_last_not_square_and_not_images(shape, norm):
    model, x, y = linear_problem(classes=2, shape=shape, samples=20)
    eps, exact = informative_eps(model, x, y, norm)
    result = evaluate(model, x, y, norm=norm, eps=eps)
    assert not result.failed
    assert figure(result) == pytest.approx(exact)
    assert figure(result, "square") < 100


def test_channels_last_data_for_a_channels_first_model_is_refused_by_name():
    model = nn.Sequential(nn.Conv2d(3, 2, 8), nn.Flatten())
    with pytest.raises(bench.BenchError, match=r"(?i)channels"):
        evaluate(model, torch.rand(4, 8, 8, 3), torch.tensor([0, 1, 0, 1]))


def test_one_hot_labels_as_arrays():
    assert figure(evaluate(x=X.numpy(), y=np.eye(5)[Y])) == pytest.approx(EXACT)


@pytest.mark.parametrize("batch_size", [7, 59, 60])
def test_a_ragged_last_batch_changes_no_outcome(batch_size):
    settings = {"attack": "apgd-ce,square,adaptive"}
    ragged, whole = evaluate(batch_size=batch_size, **settings), evaluate(**settings)
    assert ragged.records.outcome.tolist() == whole.records.outcome.tolist()


def test_no_samples_are_refused():
    with pytest.raises(bench.BenchError, match=r"empty|no samples"):
        evaluate(x=X[:0], y=Y[:0])


def test_nothing_classified_right():
    result = evaluate(y=(Y + 1) % 5, labels=list("abcde"))
    assert figure(result) == figure(result, "apgd-t") == 0
    assert "nothing-right" in codes(result)


def test_at_eps_zero_every_cell_equals_clean():
    y = Y.clone()
    y[:6] = (y[:6] + 1) % 5
    assert set(evaluate(y=y, eps=0).summary.accuracy) == {90}


@pytest.mark.parametrize(("norm", "eps"), [("l2", 1e30), ("linf", 1)])
def test_a_huge_eps_leaves_nothing(norm, eps):
    result = evaluate(norm=norm, eps=eps)
    assert not result.failed
    assert figure(result) == 0


def test_eps_as_a_fraction_and_eight_meant_as_one():
    assert figure(evaluate(eps="8/255", attack="mka"), "mka", "eps") == 8 / 255
    with pytest.raises(bench.BenchError, match="8/255"):
        evaluate(eps=8)


def test_saved_examples_are_not_rounded_and_a_recount_agrees_with_the_table(tmp_path):
    result = evaluate(out=tmp_path, keep_adversarial=True)
    evaded = set()
    for path in (tmp_path / "adversarial").glob("*.npz"):
        with np.load(path) as saved:
            x, index = torch.tensor(saved["x"]), torch.tensor(saved["index"])
        assert (x - X[index]).abs().max() <= EPS + 1e-6
        wrong = MODEL(x).argmax(1) != Y[index]
        evaded |= set(index[wrong].tolist())
        if "fab-t" in path.name and "kept" not in path.name:
            assert wrong.sum() == figure(result, "fab-t", "evaded") > 0
    assert len(evaded) == figure(result, column="evaded")


def test_the_model_and_the_global_generators_come_back_as_they_were():
    model = nn.Sequential(nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.Dropout(), nn.Flatten())
    model.append(nn.Linear(48, 5)).train()
    model(X).sum().backward()
    state = copy.deepcopy(model.state_dict())
    gradients = [parameter.grad.clone() for parameter in model.parameters()]
    generators = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
    result = evaluate(model, defense="nr")
    assert not codes(result) & {"randomised", "batch-dependent"}
    assert all(layer.training for layer in model.modules())
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())
    for parameter, before in zip(model.parameters(), gradients, strict=True):
        assert parameter.requires_grad and torch.equal(parameter.grad, before)
    assert torch.equal(torch.get_rng_state(), generators[0])
    assert (np.random.get_state()[1] == generators[1]).all()
    assert random.getstate() == generators[2]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_caller_that_has_switched_gradients_off_gets_the_same_number(mode):
    with mode():
        result = evaluate(x=X.clone(), attack="apgd-t", budget="standard")
    assert figure(result, "apgd-t") == pytest.approx(EXACT)


def test_a_device_that_is_not_there_is_refused():
    with pytest.raises(bench.BenchError, match="--device cpu"):
        evaluate(device="cuda:99")


def test_running_out_of_memory_halves_the_batch_and_goes_on():
    def cramped(x):
        if len(x) > 9:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return x

    result = evaluate(Wrapped(before=cramped))
    assert not result.failed
    assert figure(result) == pytest.approx(EXACT)
