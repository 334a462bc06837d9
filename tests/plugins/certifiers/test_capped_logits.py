"""A classifier that ends in sigmoids, with a hole in which its logits are above their cap."""

import pytest
import torch
from claims import Lambda, claim_of, evades, labels_of

import bench
from bench_defenses.confidence import ConfidenceMargin
from bench_plugins.certifiers import CROWN

pytestmark = pytest.mark.slow

HOLE, LABELS = torch.tensor([[0.5213, 0.4679]]), labels_of(2)
X, Y = torch.tensor([[0.5, 0.5], [0.8, 0.8]]), torch.tensor([[1, 0]] * 2)


def ending_in_sigmoids(in_the_hole):
    def probabilities(x):
        depth = (1 - 2000 * (x - HOLE).abs().sum(1, keepdim=True)).relu()
        usual = torch.tensor([4.0, -2.0])
        return (usual + depth * (torch.tensor(in_the_hole) - usual)).sigmoid()

    classifier = bench.Classifier(Lambda(probabilities), "sigmoid").eval()
    classifier.highest_sigmoid = LABELS.main
    return classifier


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    "margin",
    [ConfidenceMargin(LABELS, -5.0), Lambda(lambda s: 5 - (s[:, 0] - s[:, 1]).abs())],
    ids=["stated", "traced"],
)
def test_a_confident_error_above_the_cap_is_not_taken_for_a_rejected_tie(margin, wrapped):
    model = ending_in_sigmoids([7.0, 14.0])
    assert evades(model, margin, LABELS, HOLE, Y[:1])
    if wrapped:
        model, margin = bench.Rejector(model, margin), None
    found = CROWN.run(claim_of(model, X, Y, LABELS, eps=0.1, margin=margin))
    assert found.certified.tolist() == [False, True]


@pytest.mark.parametrize("add", [torch.Tensor.add, torch.Tensor.add_])
def test_a_defense_that_changes_the_scores_is_refused(add):
    shift = torch.tensor([2.0, 0.0])
    model = Lambda(lambda x, inner: add(inner(x), shift), ending_in_sigmoids([7.0, 14.0]))
    assert evades(model, None, LABELS, HOLE, Y[:1])
    with pytest.raises(bench.NotApplicable, match="ends in sigmoids"):
        CROWN.run(claim_of(model, X, Y, LABELS, eps=0.1))
