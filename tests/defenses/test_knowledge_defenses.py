from dataclasses import replace
from uuid import uuid4

import pytest
import torch
from torch import nn

import bench
from bench.cache.data_hash import weights_digest
from bench_defenses.kb_learned import KB_LEARNED
from bench_defenses.kb_reject import KB_REJECT, KB_REJECT_PROOF
from bench_defenses.kb_repair import KB_REPAIR

LABELS = bench.Labels(("cat", "car", "animal", "vehicle"), (0, 1), exclusive=True)
KNOWLEDGE = bench.Knowledge.from_text(
    "cat <-> animal\ncar <-> vehicle\n10: exactly_one(cat, car)", LABELS
)


class Scaled(nn.Module):
    """Each input is one label's evidence."""

    def __init__(self, scale=20.0):
        super().__init__()
        self.scale = scale

    def forward(self, x):
        return self.scale * (x - 0.5)


def samples(count, seed):
    draws = torch.Generator().manual_seed(seed)
    y = torch.eye(2)[torch.randint(2, (count,), generator=draws)].repeat(1, 2)
    return bench.Split(0.2 + 0.6 * y + 0.05 * torch.randn(y.shape, generator=draws), y)


def setup_of(defense, scale=20.0, rate=0.1, **params):
    return bench.DefenseSetup(
        classifier=Scaled(scale),
        labels=LABELS,
        train=samples(200, 0),
        val=samples(200, 1),
        knowledge=KNOWLEDGE,
        reject_rate=rate,
        params=defense.params(**params),
        seed=0,
        device=torch.device("cpu"),
        batch_size=64,
        cache_key=uuid4().hex,
    )


def fitted(defense, **options):
    return defense.fit(setup_of(defense, **options))


REJECTORS = pytest.mark.parametrize(
    "defense", [KB_REJECT, KB_REJECT_PROOF, KB_LEARNED], ids=lambda defense: defense.name
)


@REJECTORS
@pytest.mark.parametrize("rate", [0, 0.1])
def test_a_rejector_rejects_its_share_of_the_validation_data(defense, rate):
    x = samples(200, 1).inputs()
    scores, margin = fitted(defense, rate=rate)(x)
    assert (margin > 0).sum() == 200 * rate
    assert torch.equal(scores, Scaled()(x))


@REJECTORS
def test_a_class_changed_without_its_attribute_is_rejected(defense):
    x = samples(100, 2).inputs()
    assert (fitted(defense)(x[:, [1, 0, 2, 3]]).margin > 0).all()


@REJECTORS
def test_the_margin_has_a_gradient_where_the_sigmoids_round_to_0_and_1(defense):
    x = samples(20, 2).inputs().requires_grad_()
    fitted(defense, scale=600)(x).margin.sum().backward()
    assert x.grad.isfinite().all() and (x.grad.abs().sum(1) > 1e-3).all()


def test_the_margin_is_the_log_of_the_loss_over_the_threshold():
    x, defended = samples(20, 2).inputs(), fitted(KB_REJECT)
    loss = KNOWLEDGE.loss(Scaled()(x).double().sigmoid()).float()
    torch.testing.assert_close(defended(x).margin.exp() * defended.margin.log_threshold.exp(), loss)


def test_rejection_can_weigh_the_rules_otherwise():
    weighted = fitted(KB_REJECT, weights=[1]).knowledge
    assert weighted.digest == KNOWLEDGE.reweighted([1, 1, 1]).digest != KNOWLEDGE.digest
    with pytest.raises(bench.BenchError, match="3 weights, not 2"):
        fitted(KB_REJECT, weights=[1, 2])


@pytest.mark.parametrize("defense", [KB_REJECT, KB_LEARNED, KB_REPAIR], ids=lambda d: d.name)
def test_the_state_changes_with_the_content_of_a_rules_file(defense, tmp_path):
    setup, digests = setup_of(defense, rules=tmp_path / "own.rules"), set()
    for text in ("cat -> animal", "cat -> animal\ncar -> vehicle"):
        (tmp_path / "own.rules").write_text(text)
        defended = defense.fit(setup)
        defended(setup.val.inputs())
        digests.add(weights_digest(defended))
    assert len(digests) == 2


def test_the_learned_rejector_is_seeded_and_needs_no_training_data():
    def state():
        with torch.no_grad():
            return weights_digest(KB_LEARNED.fit(replace(setup_of(KB_LEARNED), train=None)))

    before = torch.get_rng_state()
    assert state() == state()
    assert torch.equal(before, torch.get_rng_state())


def test_repair_decides_as_eq_6_does_and_mends_a_broken_output():
    x = torch.rand(200, 4, generator=torch.Generator().manual_seed(0))
    x[0] = torch.tensor([0.49, 0.51, 0.9, 0.1])  # a car, narrowly, but surely an animal
    with torch.no_grad():
        scores = fitted(KB_REPAIR)(x)
    expected = KNOWLEDGE.reweighted([1, 1, 1]).repair(Scaled()(x).sigmoid())
    torch.testing.assert_close(scores.sigmoid(), expected, atol=1e-3, rtol=0)
    assert (scores[0] > 0).tolist() == [True, False, True, False]


def test_repair_passes_gradients_through_itself_and_past_saturation():
    x = torch.tensor([[0.49, 0.51, 0.55, 0.45]], requires_grad=True)
    (through,) = torch.autograd.grad(fitted(KB_REPAIR, steps=2)(x)[0, 0], x)
    assert through[0, 2] > 0.1  # the attribute reaches the class only through the rules
    (saturated,) = torch.autograd.grad(fitted(KB_REPAIR, scale=1e5)(x)[0, 0], x)
    assert saturated[0].tolist() == pytest.approx([1e5, 0, 0, 0], rel=1e-3)
