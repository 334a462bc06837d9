import copy
import pickle
from types import SimpleNamespace

import cloudpickle
import pytest
import torch
from torch import nn

from bench import BenchError, Labels
from bench.model.call_convention import as_classifier
from bench.runtime.seeding import seeded

with seeded(0):
    X = torch.rand(6, 4)
    LINEAR = nn.Linear(4, 3).requires_grad_(False)
LOGITS = LINEAR(X)


def labels_of(count, exclusive=True):
    return Labels(tuple(map(str, range(count))), tuple(range(count)), exclusive)


class Then(nn.Module):
    def __init__(self, function, first=LINEAR):
        super().__init__()
        self.first, self.function = first, function

    def forward(self, x):
        return self.function(self.first(x))


def wrapped(module, count=3, exclusive=True, x=X):
    return as_classifier(module, labels_of(count, exclusive), x, "cpu")


@pytest.mark.parametrize(
    "form",
    [
        lambda z: (z, "extra"),
        lambda z: {"features": z + 1, "logits": z},
        lambda z: {"out": z},
        lambda z: SimpleNamespace(logits=z),
        lambda z: z[:, :, None, None],
        lambda z: z.squeeze(),
        lambda z: z.double(),
    ],
)
def test_logits_are_found_in_what_the_model_returns(form):
    classifier = wrapped(Then(form))
    assert torch.equal(classifier(X), LOGITS)
    assert classifier(X[:1]).shape == (1, 3)
    assert classifier(X).dtype == torch.float32
    assert classifier.warnings == ()


@pytest.mark.parametrize("squash", [nn.Softmax(1), nn.Sigmoid(), lambda z: z.softmax(-1)])
def test_saturated_probabilities_give_back_the_exact_logits_and_gradients(squash):
    classifier = wrapped(Then(lambda z: squash(1e4 * z)), exclusive=type(squash) is not nn.Sigmoid)
    x = X.clone().requires_grad_()
    assert torch.equal(classifier(x), 1e4 * LOGITS)
    (gradient,) = torch.autograd.grad(classifier(x)[0, 1], x)
    torch.testing.assert_close(gradient[0], 1e4 * LINEAR.weight[1])
    assert [code for code, _ in classifier.warnings] == ["probabilities"]


def by_hand(z):
    powers = (z - z.max(1, keepdim=True).values).exp()
    powers /= powers.sum(1, keepdim=True)
    return powers


@pytest.mark.parametrize(
    "softmax",
    [
        by_hand,
        nn.LogSoftmax(1),
        lambda z: z.log_softmax(1).exp(),
        lambda z: z - z.logsumexp(1, keepdim=True),
        lambda z: z.exp() / z.exp().sum(-1)[:, None],
        lambda z: torch.softmax(input=z, dim=1).log(),
        lambda z: z[:, :, None].softmax(1).flatten(1).clone().double(),
    ],
)
def test_a_last_softmax_is_removed_however_it_is_spelled(softmax):
    assert torch.equal(wrapped(Then(softmax))(X), LOGITS)


@pytest.mark.parametrize(
    "changed",
    [
        lambda z: z.softmax(1) + torch.tensor([0.3, 0, 0]),
        lambda z: z.softmax(1).mul_(torch.tensor([1, 0.2, 1])),
        lambda z: (-z).exp() / (-z).exp().sum(1, keepdim=True),
        lambda z: z.log_softmax(1).flip(1),
    ],
)
def test_a_step_after_the_softmax_still_decides(changed):
    x = 20 * torch.randn(200, 4, generator=torch.Generator().manual_seed(0))
    assert torch.equal(wrapped(Then(changed))(x).argmax(1), changed(LINEAR(x)).argmax(1))


def test_the_first_of_several_saturated_sigmoids_wins_as_in_the_models_own_argmax():
    model, x = Then(lambda z: (100 * z).sigmoid()), 4 * X - 2
    own = model(x).argmax(1)
    assert not torch.equal(own, LINEAR(x).argmax(1))
    assert torch.equal(wrapped(model)(x).argmax(1), own)


def test_a_sigmoid_written_out_by_hand_is_inverted():
    torch.testing.assert_close(wrapped(Then(lambda z: 1 / (1 + (-z).exp())))(X), LOGITS)


def test_a_model_that_sets_requires_grad_gets_its_true_gradient():
    def asking(x):
        x.requires_grad = True
        return LINEAR(x)

    x = X.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(wrapped(Then(asking, nn.Identity()))(x)[0, 2], x)
    torch.testing.assert_close(gradient[0], LINEAR.weight[2])


@pytest.mark.parametrize("mean", [lambda p, q: (p + q) / 2, lambda p, q: q.add_(p).div_(2)])
def test_an_ensemble_that_agrees_on_the_probe_is_not_taken_for_its_last_member(mean):
    def ensemble(x):
        return mean((1e4 * x[:, :2]).softmax(1), (1e4 * x[:, 2:]).softmax(1))

    classifier = wrapped(Then(ensemble, nn.Identity()), 2, x=torch.tensor([[1.0, 0, 1, 0]]))
    disagreed = classifier(torch.tensor([[1.0, 0, 0, 1]]))
    torch.testing.assert_close(disagreed.exp(), torch.tensor([[0.5, 0.5]]))


def test_a_softmax_over_labels_that_are_judged_one_by_one_keeps_its_threshold():
    classifier = wrapped(Then(nn.Softmax(1)), exclusive=False)
    torch.testing.assert_close(classifier(X).sigmoid(), LOGITS.softmax(1))


def test_logits_that_merely_lie_in_the_unit_interval_are_left_alone():
    classifier = wrapped(Then(lambda x: torch.stack([x[:, 0], 1 - x[:, 0]], 1), nn.Identity()), 2)
    assert torch.equal(classifier(X)[:, 0], X[:, 0])
    assert classifier.warnings == ()


@pytest.mark.parametrize(
    "form", [lambda z: z[:, :1], lambda z: z[:, 0], lambda z: z[:, 0].sigmoid()]
)
def test_one_logit_stands_for_the_second_of_two_classes(form):
    scores = wrapped(Then(form), 2)(X)
    assert torch.equal(scores, torch.stack([-LOGITS[:, 0], LOGITS[:, 0]], 1))


def test_the_users_model_and_generator_come_back_as_they_were():
    layers = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout())
    model = nn.DataParallel(layers).half()
    layers[0].weight.grad = torch.ones_like(layers[0].weight)
    before, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    classifier = wrapped(model)
    assert torch.equal(classifier(X), classifier(X))
    assert classifier.layer_names() == ("0", "1", "2")
    assert not any(p.requires_grad or p.dtype != torch.float32 for p in classifier.parameters())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert layers[1].training and layers[0].weight.requires_grad and layers[0].weight.grad.all()
    assert torch.equal(torch.get_rng_state(), generator)


def test_a_model_that_normalises_in_place_cannot_change_the_inputs():
    x = X.clone()
    wrapped(nn.Sequential(Then(lambda x: x.sub_(0.5), nn.Identity()), LINEAR), x=x)(x)
    assert torch.equal(x, X)


def test_copies_give_the_same_scores():
    classifier = wrapped(Then(lambda z: z.softmax(1)))
    for copied in (copy.deepcopy(classifier), pickle.loads(cloudpickle.dumps(classifier))):
        assert torch.equal(copied(X), LOGITS)


def test_features_are_a_layers_output_or_the_last_linear_layers_input():
    classifier = wrapped(nn.Sequential(LINEAR, nn.ReLU(inplace=True), nn.Linear(3, 3)))
    scores, features = classifier.with_layer(X.clone().requires_grad_())
    assert torch.equal(scores, classifier(X))
    assert torch.equal(features, LOGITS.relu()) and features.requires_grad
    assert torch.equal(classifier.with_layer(X, "0")[1], LOGITS)
    assert not any(layer._forward_hooks for layer in classifier.modules())


@pytest.mark.parametrize(
    ("model", "x", "message"),
    [
        (nn.Linear(4, 5), X, "5 outputs, but the data has 3 labels"),
        (nn.Conv2d(3, 3, 8), torch.zeros(2, 8, 8, 3), "channels last"),
        (nn.Linear(5, 3), X, r"fails on float32 inputs of shape \(6, 4\)"),
        (Then(lambda x: LINEAR(x.half()), nn.Identity()), X, "remove casts"),
        (Then(lambda z: z.argmax(1)), X, "not its decisions"),
        (Then(lambda z: z.numpy()), X, "returns ndarray"),
        (Then(lambda z: {"a": z, "b": z}), X, "Name the scores 'logits'"),
        (Then(lambda z: z.T), X, r"Return logits of shape \(6, 3\)"),
        (LINEAR.forward, X, "must be a torch.nn.Module"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_by_name(model, x, message):
    with pytest.raises(BenchError, match=message):
        wrapped(model, x=x)
