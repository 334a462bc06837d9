from dataclasses import replace
from functools import cache
from uuid import uuid4

import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.tree import DecisionTreeClassifier
from torch import nn
from torch.nn.functional import cross_entropy, one_hot, softplus

import bench
from bench.cache.data_hash import weights_digest
from bench.testing import check_defense
from bench_defenses import kb_heads
from bench_defenses.kb_features import LayerFeatures, middle_layer
from bench_defenses.kb_learned import KB_LEARNED
from bench_defenses.kb_reject import KB_REJECT, KB_REJECT_PROOF
from bench_defenses.kb_repair import KB_REPAIR
from bench_defenses.kb_rules import derived_rules

LABELS = bench.Labels(tuple(map(str, range(10))), tuple(range(10)), exclusive=True)
HOLDERS = {"even": (0, 2, 4, 6, 8), "prime": (2, 3, 5, 7), "large": (5, 6, 7, 8, 9)}
VALUES = torch.tensor([[digit in its for its in HOLDERS.values()] for digit in range(10)]).long()
ATTRIBUTES = bench.Attributes(tuple(HOLDERS), VALUES)
VECTORS = torch.cat([torch.eye(10), VALUES], 1)


@cache
def digits():
    """A softmax network, and shuffled digits of which it has learnt those from 500 on."""
    data = load_digits()
    with bench.seeded(0):
        order = torch.randperm(len(data.target))
        x, y = torch.tensor(data.images / 16).float()[order, None], torch.tensor(data.target)[order]
        layers = [nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 10)]
        network = nn.Sequential(nn.Flatten(), *layers)
        optimizer = torch.optim.Adam(network.parameters(), 0.02)
        for _ in range(80):
            optimizer.zero_grad()
            cross_entropy(network(x[500:]), y[500:]).backward()
            optimizer.step()
    return network.eval().requires_grad_(False), x, y


def setup_of(defense=KB_REJECT, **params):
    network, x, y = digits()
    samples = bench.Split(x, one_hot(y))
    return bench.DefenseSetup(
        classifier=bench.Classifier(network),
        labels=LABELS,
        train=samples[500:],
        val=samples[200:500],
        knowledge=None,
        attributes=ATTRIBUTES,
        reject_rate=0.1,
        params=defense.params(**params if defense is KB_REPAIR else {"head_steps": 60} | params),
        seed=0,
        device=torch.device("cpu"),
        batch_size=256,
        cache_key=f"{uuid4().hex}-at-0.1",
    )


@pytest.fixture
def file(tmp_path):
    lines = [["class", *HOLDERS], *([digit, *row] for digit, row in enumerate(VALUES.tolist()))]
    (tmp_path / "digits.csv").write_text("\n".join(",".join(map(str, line)) for line in lines))
    return tmp_path / "digits.csv"


def test_log_odds_are_those_of_the_softmax_even_where_it_rounds_to_1():
    scores = torch.randn(50, 6, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(kb_heads.log_odds(scores + 7), scores.softmax(1).logit())
    far = torch.tensor([[500.0, 0.0, -torch.inf]], requires_grad=True)
    odds = kb_heads.log_odds(far)
    assert odds[0, :2].tolist() == [500, -500]
    assert torch.autograd.grad(odds[0, 0], far)[0].tolist() == [[1, -1, 0]]


@pytest.mark.parametrize("compiler", ["tnorm", "proof"])
def test_derived_rules_allow_each_class_only_its_own_attributes(compiler):
    labels = bench.Labels(("crane", "crane", 'a "b"'), (0, 1, 2), exclusive=True)
    values = torch.tensor([[1, 0, 1], [1, 0, -1], [0, 1, 0]])
    rules = derived_rules(bench.Attributes(("a", "b", "c"), values, ((0, 1),)), labels, compiler)
    every = torch.cartesian_prod(*[torch.arange(2.0)] * 3)
    for one, own in zip(torch.eye(3), values, strict=True):
        allowed = rules.loss(torch.cat([one.expand(8, 3), every], 1)) == 0
        assert torch.equal(allowed, ((every == own) | (own < 0)).all(1))


def test_an_attribute_is_known_only_where_the_known_labels_decide_it():
    labels = bench.Labels(("a", "b", "c"), (0, 1, 2), exclusive=True)
    attributes = bench.Attributes(("p",), torch.tensor([[1], [0], [-1]]))
    y = torch.tensor([[1, -1, -1], [-1, 1, -1], [0, 0, 1], [-1, -1, -1], [0, -1, 0]])
    assert kb_heads.attribute_labels(y, labels, attributes)[:, 0].tolist() == [1, 0, -1, -1, 0]


@pytest.mark.parametrize(
    "defense, params",
    [
        (KB_REJECT, {}),
        (KB_REJECT, {"heads": "early", "weighting": "balanced"}),
        (KB_REJECT_PROOF, {"layer": "1"}),
        (KB_LEARNED, {"samples": 100}),
    ],
)
def test_heads_learn_the_attributes_and_leave_the_scores_alone(defense, params):
    setup, (network, x, y) = setup_of(defense, head_steps=250, **params), digits()
    defended = defense.fit(setup)
    scores, margin = defended(x[200:500])
    assert torch.equal(scores, network(x[200:500])) and (margin > 0).sum() == 30
    assert ((defended.heads.logits(x[:200])[:, 10:] > 0) == VALUES[y[:200]]).float().mean() > 0.9
    assert "3 auxiliary outputs" in defended.caption_notes[0]


def test_heads_are_seeded_and_learn_only_from_the_labels_that_the_model_was_shown():
    def state(hidden):
        setup = setup_of()
        true, seen = setup.train.y.clone(), setup.train.y.clone()
        true[100:], seen[100:] = true[100:].roll(hidden, 1), -1
        train, seen_train = (
            bench.Split(setup.train.source, y, setup.train.index) for y in (true, seen)
        )
        return weights_digest(KB_REJECT.fit(replace(setup, train=train, seen_train=seen_train)))

    assert state(0) == state(1)


def test_without_training_data_the_threshold_is_set_on_samples_that_no_head_saw():
    setup = replace(setup_of(), train=None)
    fitting, val = kb_heads.fitting_and_validation(setup)
    assert not torch.isin(fitting.index, val.index).any()
    assert (KB_REJECT.fit(setup)(val.inputs()).margin > 0).sum() == 15


def test_reject_rates_share_the_heads_and_move_only_the_threshold(monkeypatch):
    setup, x = setup_of(), digits()[1][:50]
    first = KB_REJECT.fit(setup)(x).margin
    steps = []
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda self: steps.append(1))
    other = replace(setup, reject_rate=0.3, cache_key=setup.cache_key.replace("0.1", "0.3"))
    shift = KB_REJECT.fit(other)(x).margin - first
    assert not steps and shift.min() > 0 and shift.std() < 1e-5


def test_balanced_rules_have_the_same_mean_loss_on_the_fitting_data():
    setup = setup_of(weighting="balanced")
    defended = KB_REJECT.fit(setup)
    logits = defended.heads.logits(setup.train.inputs())
    means = defended.margin.knowledge.rule_losses_from_logits(logits).mean(0)
    torch.testing.assert_close(means, means.mean().expand(3))


def test_given_rules_count_beside_the_derived_ones(tmp_path):
    (tmp_path / "own.rules").write_text("prime and even -> 2")
    given = bench.Knowledge.from_text("not 0", LABELS)
    p = VECTORS[[0, 4]]
    p[1, 11] = 1  # a prime four
    for setup, losses in [
        (replace(setup_of(), knowledge=given), [1, 1]),
        (setup_of(rules=tmp_path / "own.rules"), [0, 2]),
        (setup_of(rules=tmp_path / "own.rules", weights=[5, 0, 0, 0]), [0, 5]),
    ]:
        rules = KB_REJECT.fit(setup).margin.knowledge
        found = rules.log_loss_from_logits(60 * p - 30).exp()
        assert found.tolist() == pytest.approx(losses, abs=1e-4)


def test_the_middle_layer_follows_its_activation_and_a_large_map_is_pooled():
    layers = [nn.Conv2d(3, 16, 1), nn.ReLU(), nn.Conv2d(16, 2, 1), nn.Flatten(), nn.Linear(2048, 2)]
    classifier, x = bench.Classifier(nn.Sequential(*layers)), torch.ones(2, 3, 32, 32).cumsum(3)
    assert middle_layer(classifier, x) == "1"
    expected = nn.Sequential(*layers[:2], nn.AvgPool2d(2), nn.Flatten())(x)
    torch.testing.assert_close(LayerFeatures(classifier, "1", x)(x)[1], expected)


@pytest.mark.parametrize(
    "defense, params, changes, message",
    [
        (KB_REJECT, {"heads": "model"}, {}, "no outputs for --attributes"),
        (KB_REJECT, {"heads": "separate", "layer": "1"}, {}, "no named layer"),
        (KB_REJECT, {"weighting": "equal", "weights": [1]}, {}, "only one"),
        (KB_REJECT, {"weights": [1, 2]}, {}, "3 rules need 3 weights"),
        (KB_REJECT, {"heads": "last"}, {"attributes": None}, "every label is a main one"),
        (KB_REJECT, {}, {"attributes": None}, "is for new heads"),
        (KB_REPAIR, {}, {"knowledge": None}, "only to reject"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(defense, params, changes, message):
    rules = {"knowledge": bench.Knowledge.from_text("not (0 and 1)", LABELS)} if changes else {}
    with pytest.raises(bench.BenchError, match=message):
        defense.fit(replace(setup_of(defense, **params), **rules | changes))


@pytest.mark.parametrize("heads", ["last", "early", "separate"])
def test_new_heads_in_place_of_the_models_own_pass_the_test_kit(heads):
    check_defense(KB_REJECT, heads=heads, head_steps=20)


@pytest.mark.slow
def test_a_model_without_layers_gets_a_separate_network(file):
    _, x, y = digits()
    x = x.flatten(1)
    model = DecisionTreeClassifier(max_depth=6, random_state=0).fit(
        x[500:].numpy(), y[500:].numpy()
    )
    settings = {"attributes": file, "attack": "none", "params": {"kb-reject": {"head_steps": 60}}}
    result = bench.evaluate(model, x[:200], y[:200], defense="kb-reject", eps=0.1, **settings)
    assert "separate network" in " ".join(str(result).split())


def test_attributes_that_no_defence_uses_get_a_warning(file, capsys):
    network, x, y = digits()
    bench.evaluate(network, x[:20], y[:20], attributes=file, attack="none", eps=0.1)
    assert "--attributes changes nothing" in capsys.readouterr().err


def holds_against_an_attack_on_the_heads(defended, x, y, eps, steps=30):
    """PGD in L2 towards each wrong class and its attributes at once."""
    origin, true = x.repeat(9, 1, 1, 1), y.repeat(9)
    goal = VECTORS[(true + torch.arange(1, 10).repeat_interleave(len(x))) % 10]
    z, evaded = origin.clone(), torch.zeros(len(origin), dtype=torch.bool)
    for step in range(steps):
        scores, logits = defended.heads(z.requires_grad_())
        evaded |= (scores.argmax(1) != true) & (defended.margin(logits) <= 0)
        (gradient,) = torch.autograd.grad(softplus((1 - 2 * goal) * logits).sum(), z)
        gradient /= gradient.flatten(1).norm(dim=1).view(-1, 1, 1, 1)
        moved = z.detach() - eps / 2 * (1 - step / steps) * gradient
        z = (origin + (moved - origin).renorm(2, 0, eps)).clamp(0, 1)
    scores, margin = defended(x)
    return (scores.argmax(1) == y) & (margin <= 0) & ~evaded.view(9, -1).any(0)


@pytest.mark.slow
@pytest.mark.parametrize("heads", ["last", "separate"])
def test_the_worst_case_is_no_higher_than_that_of_an_attack_on_the_heads(heads, file):
    network, x, y = digits()
    data = {"x_val": x[200:500], "y_val": y[200:500], "x_train": x[500:], "y_train": y[500:]}
    params = {"heads": heads, "head_steps": 200}
    settings = {"defense": "kb-reject", "attributes": file, "params": {"kb-reject": params}}
    result = bench.evaluate(
        network, x[:30], y[:30], attack="worst-case", norm="l2", eps=0.4, **data, **settings
    )
    holds = holds_against_an_attack_on_the_heads(
        KB_REJECT.fit(setup_of(**params)), x[:30], y[:30], 0.4
    )
    worst = result.samples.query("defense == 'kb-reject'")["correct_at_0.4"]
    assert 5 < holds.sum() < 25 and worst.sum() <= holds.sum()
