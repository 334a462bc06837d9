import copy
import json
import os

import loans
import pytest
import torch
from linear_toys import Function, figure
from torch import nn
from torch.utils.data import TensorDataset
from weak_features import EPS, FEATURES, TEST, THREAT, TRAIN, VAL, exact_accuracy, fragile

import bench
from bench.hardening import training_run
from bench.training.hardening.fine_tuning import FineTuning

BRIEF = THREAT | {"steps": 60, "learning_rate": 0.1, "attack_steps": 1}
WITH_VAL = {"x_val": VAL[0], "y_val": VAL[1]}


def same_weights(first, second):
    pairs = zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


def record_in(folder):
    return json.loads((folder / "hardening.json").read_text())


@pytest.fixture(scope="module")
def hardened():
    return bench.harden(fragile(), *TRAIN, **WITH_VAL, **BRIEF)


def test_pgd_training_reaches_the_best_worst_case_that_the_data_allows(hardened):
    assert (exact_accuracy(fragile(), 0), exact_accuracy(fragile())) == (100, 0)
    assert exact_accuracy(hardened) == 90


def test_trades_reaches_it_too():
    trades = BRIEF | {"method": "trades", "attack_steps": 2, "steps": 120}
    assert exact_accuracy(bench.harden(fragile(), *TRAIN, **trades)) == 90


def test_noise_gives_the_weights_of_a_linear_discriminant_of_the_noisy_data():
    noise = THREAT | {"method": "noise", "sigma": 0.5, "steps": 300, "learning_rate": 0.05}
    slope = bench.harden(fragile(), *TRAIN, **noise).weight.detach().diff(dim=0)[0]
    # Each feature's mean over its variance within a class, to which the noise adds 0.25.
    strong, weak = 0.24 / (0.18**2 + 0.25), 0.05 / (0.04**2 + 0.25)
    assert slope[0] / slope[1:].mean() == pytest.approx(strong / weak, rel=0.15)


def test_the_weights_depend_on_the_seed_and_not_on_the_test_data(hardened, capsys):
    blank = torch.cat([torch.full((100, 1), 0.5), TEST[0][:, 1:]], 1)
    tested = {"x_test": blank, "y_test": TEST[1]}
    again = bench.harden(fragile(), TensorDataset(*TRAIN), **WITH_VAL, **tested, **BRIEF)
    assert same_weights(again, hardened)
    # The robust feature now says nothing, whatever the validation data promised.
    assert "be no better" in capsys.readouterr().err.replace("is no", "be no")
    assert not same_weights(bench.harden(fragile(), *TRAIN, **WITH_VAL, **BRIEF, seed=1), hardened)


def test_a_resume_after_an_interruption_gives_the_same_weights(hardened, tmp_path, monkeypatch):
    taken, step = [], FineTuning.step

    def interrupted_twice(self, number):
        taken.append(number)
        if number in (20, 50) and taken.count(number) == 1:  # before and after a checkpoint
            raise KeyboardInterrupt
        return step(self, number)

    monkeypatch.setattr(FineTuning, "step", interrupted_twice)
    monkeypatch.setattr(training_run, "_SAVE_SECONDS", 0)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            bench.harden(fragile(), *TRAIN, **WITH_VAL, **BRIEF, out=tmp_path)
    for _ in range(2):
        resumed = bench.harden(fragile(), *TRAIN, **WITH_VAL, **BRIEF, out=tmp_path)
        assert same_weights(resumed, hardened)
    assert taken == sorted([*range(1, 61), 20, 50])


def test_weights_that_were_moved_away_are_trained_again(hardened, tmp_path):
    bench.harden(fragile(), *TRAIN, **WITH_VAL, **BRIEF, out=tmp_path)
    (tmp_path / "weights.safetensors").unlink()
    again = bench.harden(fragile(), *TRAIN, **WITH_VAL, **BRIEF, out=tmp_path)
    assert same_weights(again, hardened)


def test_a_folder_serves_no_model_that_answers_otherwise_and_no_other_budget(tmp_path, monkeypatch):
    model = nn.Sequential(Function(lambda x: x * float(os.environ["SCALE"])), fragile())
    brief = BRIEF | {"steps": 1, "out": tmp_path}
    monkeypatch.setenv("SCALE", "1")
    bench.harden(model, *TRAIN, **brief)
    with pytest.raises(bench.BenchError, match="another --budget"):
        bench.harden(model, *TRAIN, **brief | {"budget": "standard"})
    monkeypatch.setenv("SCALE", "1.01")
    with pytest.raises(bench.BenchError, match="another model"):
        bench.harden(model, *TRAIN, **brief)


def test_a_batch_is_split_so_that_batch_norm_meets_no_single_sample(tmp_path):
    model = nn.Sequential(nn.BatchNorm1d(FEATURES), fragile())
    bench.harden(model, *TRAIN, **BRIEF | {"steps": 1}, batch_size=31, exclusive=True, out=tmp_path)
    assert record_in(tmp_path)["settings"]["batch_norm"] == "update"


def test_the_callers_model_stays_as_it_was_and_the_copy_has_its_form():
    model = nn.DataParallel(nn.Sequential(nn.BatchNorm1d(FEATURES), fragile(), nn.Softmax(1)))
    model.double().module[0].weight.requires_grad_(False)
    original, generator = copy.deepcopy(model), torch.get_rng_state()
    new = bench.harden(model, *TRAIN, **BRIEF)
    assert same_weights(model, original) and model.training
    assert all(one.grad is None for one in model.parameters())
    assert torch.equal(torch.get_rng_state(), generator)
    assert not new.training and list(new.state_dict()) == list(model.state_dict())
    assert [one.requires_grad for one in new.parameters()] == [False, True, True, True]
    # One update of the statistics for each step, and none for the search's passes.
    assert new.module[0].num_batches_tracked in (42, 60)
    assert (new(TEST[0].double()).argmax(1) == TEST[1]).float().mean() >= 0.9


def test_a_limit_on_the_clean_loss_holds_and_still_gains(tmp_path):
    new = bench.harden(fragile(), *TRAIN, **WITH_VAL, **BRIEF, max_clean_drop=2, out=tmp_path)
    assert exact_accuracy(new, 0, VAL) >= 98 and exact_accuracy(new) > 0
    last = record_in(tmp_path)["checkpoints"][-1]
    assert last["share"] < 1


def test_the_chosen_checkpoint_has_the_best_exact_worst_case_on_validation_data(tmp_path):
    slow = BRIEF | {"learning_rate": 0.1, "steps": 32}
    new = bench.harden(fragile(), *TRAIN, **WITH_VAL, **slow, out=tmp_path)
    figures = [one["worst_case"] for one in record_in(tmp_path)["checkpoints"]]
    assert len(set(figures)) == len(figures)
    assert max(figures) == pytest.approx(exact_accuracy(new, EPS, VAL))


def test_a_model_that_collapses_to_one_answer_is_not_chosen(capsys):
    rows = (TRAIN[1] == 1) | (torch.arange(400) < 100)
    hopeless = BRIEF | {"eps": 0.6}
    new = bench.harden(fragile(), TRAIN[0][rows], TRAIN[1][rows], **hopeless)
    assert same_weights(new, fragile())
    assert "warning: The result is no better" in capsys.readouterr().err


def test_copies_of_test_samples_are_not_trained_on(hardened, capsys):
    leaky = [torch.cat([own, test, test]) for own, test in zip(TRAIN, TEST, strict=True)]
    tested = {"x_test": TEST[0], "y_test": TEST[1], "samples": 10}
    assert same_weights(bench.harden(fragile(), *leaky, **WITH_VAL, **tested, **BRIEF), hardened)
    assert "200 of the 600 training samples are also test" in capsys.readouterr().err
    with pytest.raises(bench.BenchError, match="left with 0 training"):
        bench.harden(fragile(), *TEST, **tested, **BRIEF)


def test_several_labels_are_hardened_with_some_unknown():
    def tags(y):
        return torch.stack([1 - y, y], 1)

    y = tags(TRAIN[1])
    y[::3, 0] = -1
    new = bench.harden(fragile(), TRAIN[0], y, multi_label=True, **BRIEF)
    result = bench.evaluate(new, TEST[0], tags(TEST[1]), multi_label=True, **THREAT)
    assert figure(result) == 90


@pytest.mark.slow
def test_a_table_is_hardened_within_its_features_file():
    rows, threat = loans.loans(210), {"norm": "l2", "eps": 0.3, "budget": "quick", "quiet": True}
    train, val, model = rows[:200], rows[200:], loans.linear().float()
    brief = {"steps": 20, "attack_steps": 2, "learning_rate": 1e-4}
    seen = []

    class Watched(nn.Linear):
        def forward(self, x):
            if self.weight.requires_grad and torch.is_grad_enabled():
                seen.append(x.detach())
            return super().forward(x)

    model.requires_grad_(False).__class__ = Watched
    bench.harden(model, train, x_val=val, features=loans.FEATURES, **threat, **brief)
    inputs = torch.cat(seen)
    age, count, _, opened, total = inputs.T[:5]
    assert len(inputs) >= 20 * 32 and len(inputs.unique(dim=0)) > 400
    assert {*age.tolist()} <= {*train.age} and {*count.tolist()} <= {0, 1, 2, 3, 4}
    assert (opened <= total).all() and (inputs[:, -3:].sum(1) == 1).all()


def test_every_copy_of_a_test_row_is_left_out_of_a_table(capsys):
    rows = loans.loans(70)
    train, test = rows.iloc[[*range(60), *[*range(60, 70)] * 3]], rows[60:]
    brief = {"eps": 0.01, "steps": 1, "samples": 1, "budget": "quick", "quiet": True}
    bench.harden(loans.linear().float(), train, x_test=test, features=loans.FEATURES, **brief)
    assert "30 of the 90 training samples are also test" in capsys.readouterr().err


class WithExtraState(nn.Sequential):
    def get_extra_state(self):
        return {"version": 1}

    def set_extra_state(self, state):
        pass


def without_a_slope(scores):
    """The gradient of the weights is NaN, in batches of the size that training takes."""
    return scores + (0 * scores).sqrt() if len(scores) == 32 else scores


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (Function(lambda x: x[:, :1] - 0.5), {}, "needs a torch model with weights"),
        (nn.Sequential(Function(torch.Tensor.detach), fragile()), {}, "it gives no gradients"),
        (WithExtraState(fragile()), {"exclusive": True}, "'_extra_state' is no tensor"),
        (
            nn.Sequential(nn.BatchNorm1d(FEATURES), fragile()),
            {"batch_norm": "update", "train_batch": 1, "exclusive": True},
            "needs 8 samples at once",
        ),
        ([fragile(), fragile()], {}, "one model at a time"),
        (fragile(), {"seed": (0, 1)}, "one --seed"),
        (fragile(), {"eps": 0}, "an --eps above 0"),
        (fragile(), {"steps": 0}, "--steps 0: .* greater than or equal to 1"),
        (fragile(), {"sigma": 1}, "--sigma does not apply to --method pgd"),
        (fragile(), {"constraint_weight": 1}, "needs rules"),
        (fragile(), {"augment": "flip"}, "needs images"),
        (fragile(), {"train_search": "sigma-zero"}, "works in l0 only"),
        (fragile(), {"defense": "confidence"}, "Give x_test and y_test"),
        (fragile(), {"learning_rate": 2}, "less than or equal to 1"),
        (nn.Sequential(fragile(), Function(without_a_slope)), {}, "diverged in step 1"),
    ],
)
def test_what_cannot_be_hardened_is_refused_with_its_cause(model, settings, message):
    with pytest.raises(bench.BenchError, match=message):
        bench.harden(model, *TRAIN, **BRIEF | settings)
