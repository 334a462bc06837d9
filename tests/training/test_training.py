from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from sklearn.metrics import f1_score
from torch import nn

import bench
from bench.runtime.seeding import seeded
from bench.training import semi_supervised as training
from bench.training.adam import Adam
from bench.training.frozen_features import frozen_features
from bench.training.supervision import drawn, partly_known
from bench.training.trained_models import trained_network

CPU = torch.device("cpu")
with seeded(0):
    X = torch.rand(400, 2)
Y = torch.stack([X[:, 0] > 0.5, X[:, 0] <= 0.5, X[:, 1] > 0.5], 1)
SAMPLES = bench.Split(X, Y)
DATA = bench.Dataset(
    labels=bench.Labels(("a", "b", "c"), (0, 1), exclusive=True),
    test=SAMPLES[:0],
    train=SAMPLES[:300],
    val=SAMPLES[300:],
)


class Steps(bench.Params):
    steps: int = 4


def setup_of(dataset=DATA, **changes):
    setup = bench.ModelSetup(
        dataset=dataset, input_shape=(2,), params=Steps(), seed=0, surrogate=False, device=CPU
    )
    return replace(setup, **changes)


@pytest.fixture
def counted(tmp_path, monkeypatch):
    """A model, and a list that grows whenever it is trained."""
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path))
    calls = []

    def build(setup):
        network = nn.Linear(2, 3)
        network.load_state_dict({"weight": torch.zeros(3, 2), "bias": torch.zeros(3)})
        return network

    def train(network, setup):
        calls.append(setup)
        bench.train_network(network, setup, steps=setup.params.steps, learning_rate=0.1)

    return bench.Model(name="counted", build=build, train=train, params=Steps), calls


def test_a_second_run_trains_nothing_and_has_the_same_weights(counted):
    entry, calls = counted
    generator = torch.get_rng_state()
    first, second = (trained_network(entry, setup_of()) for _ in range(2))
    assert len(calls) == 1
    assert torch.equal(first.weight, second.weight) and first.weight.any()
    assert torch.equal(torch.get_rng_state(), generator)


def test_two_runs_at_once_train_once(counted):
    entry, calls = counted
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(trained_network, [entry] * 2, [setup_of()] * 2))
    assert len(calls) == 1


def test_whatever_training_depends_on_trains_again(counted, tmp_path):
    entry, calls = counted
    (tmp_path / "k.rules").write_text("a -> c")
    rules = bench.Knowledge.from_file(tmp_path / "k.rules", DATA.labels.names)
    setups = [
        setup_of(),
        setup_of(seed=1),
        setup_of(surrogate=True),
        setup_of(params=Steps(steps=5)),
        setup_of(replace(DATA, train=SAMPLES[:299])),
        setup_of(replace(DATA, val=None)),
        setup_of(replace(DATA, labelled_percent=50)),
        setup_of(replace(DATA, knowledge=rules)),
    ]
    for setup in setups:
        trained_network(entry, setup)
    trained_network(replace(entry, version="2"), setup_of())
    assert len(calls) == len(setups) + 1


def test_a_model_that_cannot_be_trained_says_why(counted):
    with pytest.raises(bench.BenchError, match="no training split"):
        trained_network(counted[0], setup_of(replace(DATA, train=None)))
    with pytest.raises(bench.BenchError, match="needs rules"):
        bench.train_network(
            nn.Linear(2, 3), setup_of(), steps=1, learning_rate=1, constraint_weight=1
        )


def test_constraints_teach_a_label_that_no_sample_shows(tmp_path):
    (tmp_path / "k.rules").write_text("a <-> c")
    y = Y.to(torch.int8).index_fill(1, torch.tensor(2), -1)
    rules = bench.Knowledge.from_file(tmp_path / "k.rules", DATA.labels.names)
    setup = setup_of(replace(DATA, train=bench.Split(X, y), val=None, knowledge=rules))
    agreement = []
    for weight in (0, 1):
        network = nn.Linear(2, 3)
        nn.init.zeros_(network.weight), nn.init.zeros_(network.bias)
        with seeded(0):
            bench.train_network(
                network, setup, steps=200, learning_rate=0.2, constraint_weight=weight
            )
        agreement.append(((network(X)[:, 2] > 0) == Y[:, 0]).float().mean())
    assert agreement[0] < 0.6 and agreement[1] > 0.9


def test_the_weights_with_the_best_validation_f1_are_kept(monkeypatch):
    network, seen = nn.Linear(2, 3), []

    def second_is_best(logits, y):
        seen.append(network.weight.detach().clone())
        return float(len(seen) == 2)

    monkeypatch.setattr(training, "macro_f1", second_is_best)
    bench.train_network(network, setup_of(), steps=10, learning_rate=0.1)
    assert torch.equal(network.weight, seen[1]) and not torch.equal(seen[1], seen[-1])


def test_macro_f1_is_scikit_learns():
    logits = torch.randn(Y.shape, generator=torch.Generator().manual_seed(0))
    expected = f1_score(Y, logits > 0, average="macro")
    assert training.macro_f1(logits, SAMPLES.y) == pytest.approx(expected)


def test_the_same_share_of_positive_and_negative_labels_is_hidden():
    y = torch.tensor([[1] * 3 + [0] * 30] * 3000, dtype=torch.int8)
    hidden = partly_known(y, 90, torch.Generator().manual_seed(0))
    assert ((hidden == y) | (hidden == -1)).all()
    assert ((hidden == 0).sum(1) == 3).all()
    assert (hidden == 1).sum() / (y == 1).sum() == pytest.approx(0.1, abs=0.01)


def test_a_surrogate_learns_from_another_draw():
    partial = replace(DATA, labelled_percent=30)
    own, other = (drawn(DATA.train, DATA.val, partial, 0, flag) for flag in (False, True))
    labelled = [(train.y >= 0).any(1) for train, _ in (own, other)]
    assert labelled[0].sum() == labelled[1].sum() == 90
    assert (labelled[0] & labelled[1]).sum() < 45
    assert torch.equal(own[1].y, DATA.val.y)
    assert len(drawn(DATA.train, DATA.val, DATA, 0, True)[0].index.unique()) < 250


def test_frozen_features_are_computed_once_for_the_same_weights():
    stage, passes = nn.Linear(2, 5), []
    expected = stage(X[300:]).detach()
    stage.register_forward_hook(lambda _, x, __: passes.append(len(x[0])))
    frozen_features(stage, DATA.val, CPU)
    passes.clear()
    features = frozen_features(stage, DATA.val, CPU).inputs()
    torch.testing.assert_close(features, expected, atol=1e-3, rtol=0)
    assert passes == [1]  # the one sample whose outputs are part of the key
    stage.bias.data += 1
    assert not torch.equal(frozen_features(stage, DATA.val, CPU).inputs(), features)


def test_a_centred_layer_learns_the_same_wherever_its_inputs_lie():
    def logits(shift):
        moved = bench.Split(X + shift, Y)
        layer = nn.Linear(2, 3)
        layer.load_state_dict({"weight": torch.zeros(3, 2), "bias": torch.zeros(3)})
        setup = setup_of(replace(DATA, train=moved[:300], val=moved[300:]))
        with seeded(0):
            bench.train_network(layer, setup, steps=60, learning_rate=0.1, centred=layer)
        return layer(X + shift)

    torch.testing.assert_close(logits(10), logits(0), atol=1e-2, rtol=0)
    assert bench.macro_f1(logits(10), Y) > 0.9


def test_a_rule_of_weight_zero_teaches_nothing():
    def weights(rules, rule_weights):
        dataset = replace(DATA, knowledge=bench.Knowledge.from_text(rules, DATA.labels))
        with seeded(0):
            layer = nn.Linear(2, 3)
            bench.train_network(
                layer, setup_of(dataset), steps=20, learning_rate=0.1, constraint_weight=1,
                rule_weights=rule_weights,
            )  # fmt: skip
        return layer.weight

    torch.testing.assert_close(weights("a -> c\nnot b", (1, 0)), weights("7: a -> c", (1,)))
    assert not torch.allclose(weights("7: a -> c", None), weights("a -> c", None), atol=1e-3)


def test_its_adam_takes_torchs_steps_also_where_a_weight_is_at_times_unused():
    with seeded(0):
        start = torch.randn(2, 5)
    ours, theirs = ([nn.Parameter(row.clone()) for row in start] for _ in range(2))
    adam, optimizer = Adam(ours), torch.optim.Adam(theirs, 0.1, fused=True)
    for step in range(6):
        used = slice(1 + step % 2)
        adam.zero_grad()
        torch.cat(ours[used]).pow(4).sum().backward()
        adam.step(0.1)
        optimizer.zero_grad()
        torch.cat(theirs[used]).pow(4).sum().backward()
        optimizer.step()
    assert torch.equal(torch.stack(ours), torch.stack(theirs))
    assert (torch.stack(ours) != start).all()


def test_training_that_could_learn_nothing_is_refused():
    with pytest.raises(bench.BenchError, match="learning rate is -1"):
        bench.train_network(nn.Linear(2, 3), setup_of(), steps=1, learning_rate=-1)
    with pytest.raises(bench.BenchError, match="no weight to train"):
        frozen = nn.Linear(2, 3).requires_grad_(False)
        bench.train_network(frozen, setup_of(), steps=1, learning_rate=1)
