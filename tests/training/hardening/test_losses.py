import torch
from torch.distributions import Bernoulli, Categorical, kl_divergence

import bench
from bench.training.hardening.losses import Losses, pseudo_labelled

NAMES = ("cat", "dog", "car", "animal")
CLASSES = bench.Labels(NAMES, (0, 1, 2), exclusive=True)
TAGS = bench.Labels(NAMES, (0, 1, 2, 3), exclusive=False)
CLEAN, SCORES = 3 * torch.randn(2, 6, 4, generator=torch.Generator().manual_seed(0))
Y = torch.tensor([[1, 0, 0, 1], [0, 1, 0, 1], [0, 0, 1, 0]] * 2, dtype=torch.int8)


def test_the_losses_of_classes_are_those_of_a_categorical_distribution():
    losses = Losses(CLASSES, sigmoids=False)
    clean, moved = Categorical(logits=CLEAN[:, :3]), Categorical(logits=SCORES[:, :3])
    assert torch.allclose(losses.supervised(SCORES, Y), -moved.log_prob(Y[:, :3].argmax(1)))
    assert torch.allclose(losses.divergence(CLEAN, SCORES), kl_divergence(clean, moved), atol=1e-5)


def test_the_losses_of_several_labels_are_those_of_bernoulli_distributions():
    losses = Losses(TAGS, sigmoids=True)
    clean, moved = Bernoulli(logits=CLEAN), Bernoulli(logits=SCORES)
    assert torch.allclose(losses.supervised(SCORES, Y), -moved.log_prob(Y.float()).sum(1))
    expected = kl_divergence(clean, moved).sum(1)
    assert torch.allclose(losses.divergence(CLEAN, SCORES), expected, atol=1e-5)


def test_pseudo_labels_fill_in_only_what_is_unknown_and_agree_with_the_rest():
    y = torch.tensor([[-1, -1, -1, -1], [0, -1, -1, 0], [-1, -1, 1, -1]], dtype=torch.int8)
    scores = torch.tensor([[3.0, 2, -1, 1]] * 3)
    assert pseudo_labelled(y, scores, CLASSES).tolist() == [
        [1, 0, 0, 1],
        [0, 1, 0, 0],
        [0, 0, 1, 1],
    ]
    assert pseudo_labelled(y, scores, TAGS).tolist() == [[1, 1, 0, 1], [0, 1, 0, 0], [1, 1, 1, 1]]
