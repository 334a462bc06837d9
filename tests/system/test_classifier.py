import copy
import pickle
from types import SimpleNamespace

import cloudpickle
import pytest
import torch
from torch import nn

from bench import BenchError, Labels
from bench.model.calling import as_classifier, output_count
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
    classifier = wrapped(Then(lambda z: squash(1e4 * z)))
    x = X.clone().requires_grad_()
    assert torch.equal(classifier(x), 1e4 * LOGITS)
    (gradient,) = torch.autograd.grad(classifier(x)[0, 1], x)
    torch.testing.assert_close(gradient[0], 1e4 * LINEAR.weight[1])
    assert [code for code, _ in classifier.warnings] == ["probabilities"]


def test_probabilities_written_out_by_hand_are_inverted():
    torch.testing.assert_close(wrapped(Then(lambda z: 1 / (1 + (-z).exp())))(X), LOGITS)
    softmax = wrapped(Then(lambda z: z.log_softmax(1).exp()))
    torch.testing.assert_close(softmax(X), LOGITS.log_softmax(1))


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
    assert output_count(model, X) == 3
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert layers[1].training and layers[0].weight.requires_grad and layers[0].weight.grad.all()
    assert torch.equal(torch.get_rng_state(), generator)


def test_a_model_that_normalises_in_place_cannot_change_the_inputs():
    x = X.clone()
    wrapped(nn.Sequential(Then(lambda x: x.sub_(0.5), nn.Identity()), LINEAR), x=x)(x)
    assert torch.equal(x, X)


def test_copies_give_the_same_scores():
    classifier = wrapped(Then(lambda z: z.softmax(1)))
    for twin in (copy.deepcopy(classifier), pickle.loads(cloudpickle.dumps(classifier))):
        assert torch.equal(twin(X), LOGITS)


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
