"""Which of several outputs is the scores, and which the margin."""

import warnings

import pytest
import torch
from linear_toys import distance_to_boundary, figure, informative_eps, linear_problem
from torch import nn

import bench

MODEL, X, Y = linear_problem()
EPS, EXACT = informative_eps(MODEL, X, Y, "linf")
SHIFT = torch.tensor([0.3, 0, 0, 0, -0.3])


class Returning(nn.Module):
    def __init__(self, packed):
        super().__init__()
        self.model, self.packed = MODEL, packed

    def forward(self, x):
        return self.packed(self.model(x), x.flatten(1))


def evaluate(model, **settings):
    settings = {"eps": EPS, "attack": "worst-case", "budget": "quick"} | settings
    return bench.evaluate(model, X, Y, norm="linf", quiet=True, **settings)


def traced(packed):
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.trace(Returning(packed), X)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("packed", "name"),
    [
        (lambda z, x: (x, z), "1"),
        (lambda z, x: (z, x[:, :5]), "0"),
        (lambda z, x: (z, z + SHIFT), "0"),
        (lambda z, x: (z, z.softmax(1), z.argmax(1)), "0"),
        (lambda z, x: (z, (z == z.amax(1, keepdim=True)).float()), "0"),
        (lambda z, x: {"embedding": x[:, :9], "head": z}, "head"),
        (lambda z, x: {"box": x[:, :5], "out": {"class": z}}, "out.class"),
        (lambda z, x: {"aux_logits": z + SHIFT, "logits": z}, "logits"),
    ],
)
def test_the_one_output_that_can_be_the_scores_needs_no_setting(packed, name):
    result = evaluate(Returning(packed))
    assert figure(result) == pytest.approx(EXACT)
    assert result.manifest.rows[0].signature.scores == name
    assert f"in output '{name}'" in " ".join(str(result).split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("packed", "name"),
    [
        (lambda z, x: (z + 4 * SHIFT, z), 1),
        (lambda z, x: (x[:, :5], z), 1),
        (lambda z, x: {"student": z, "teacher": z + SHIFT}, "student"),
        (lambda z, x: {"logits": x[:, :5], "final": z}, "final"),
    ],
)
def test_two_outputs_that_could_be_the_scores_stop_the_run_until_one_is_named(packed, name):
    with pytest.raises(bench.BenchError, match=rf"'{name}' \(100% right\).*--scores"):
        evaluate(Returning(packed))
    assert figure(evaluate(Returning(packed), scores=name)) == pytest.approx(EXACT)


def test_a_stated_output_is_not_questioned_and_an_unknown_one_is_refused():
    model = Returning(lambda z, x: {"student": z + 5 * SHIFT, "teacher": z})
    own = 100 * ((MODEL(X) + 5 * SHIFT).argmax(1) == Y).float().mean().item()
    assert figure(evaluate(model, scores="student", eps=0), "clean") == pytest.approx(own)
    with pytest.raises(bench.BenchError, match="Did you mean 'student'"):
        evaluate(model, scores="studnet")


def test_a_files_two_heads_are_not_told_apart_by_their_places():
    with pytest.raises(bench.BenchError, match="--scores"):
        evaluate(traced(lambda z, x: (z + SHIFT, z)))


@pytest.mark.parametrize(
    "decision",
    [
        lambda z: (z + SHIFT).argmax(1),
        lambda z: (z + SHIFT / 30).argmax(1).float(),
        lambda z: nn.functional.one_hot((z + SHIFT / 30).argmax(1), 5),
        lambda z: z > SHIFT / 30,
    ],
)
def test_decisions_that_do_not_follow_from_the_scores_stop_the_run(decision):
    with pytest.raises(bench.BenchError, match="'1' looks like its decision"):
        evaluate(Returning(lambda z, x: (z, decision(z))))


def test_the_margin_of_a_traced_pair_must_be_named_and_then_rejects():
    model = traced(lambda z, x: bench.Output(z, x[:, 0] - 0.6))
    with pytest.raises(bench.BenchError, match=r"--margin 1\b.*--margin none"):
        evaluate(model)
    accepted = X.flatten(1)[:, 0] <= 0.6
    result = evaluate(model, margin=1, eps=0)
    assert figure(result, "clean") == pytest.approx(100 * accepted.float().mean().item())
    assert figure(evaluate(model, margin="none", eps=0), "clean") == 100


@pytest.mark.slow
def test_an_output_named_margin_rejects():
    limit = X.flatten(1)[:, 0].sort().values[-5]
    model = Returning(lambda z, x: {"margin": x[:, :1] - limit, "scores": z})
    assert figure(evaluate(model, eps=0), "clean", "rejected") == 4


@pytest.mark.slow
def test_a_modules_margin_that_may_be_a_confidence_must_be_explained():
    model = Returning(lambda z, x: {"logits": z, "margin": -z.topk(2).values.diff()})
    with pytest.raises(bench.BenchError, match=r"100% of the clean.*--margin none"):
        evaluate(model)
    assert figure(evaluate(model, margin="none")) == pytest.approx(EXACT)


@pytest.mark.slow
def test_a_traced_confidence_is_no_margin():
    result = evaluate(traced(lambda z, x: (z, z.softmax(1).amax(1))))
    assert figure(result) == pytest.approx(EXACT)


@pytest.mark.slow
def test_a_margin_that_the_model_lacks_is_refused():
    with pytest.raises(bench.BenchError, match="has one output"):
        evaluate(MODEL, margin="reject")


@pytest.mark.slow
def test_chosen_scores_are_certified_and_their_layers_keep_their_names():
    model = Returning(lambda z, x: (x, z))
    result = evaluate(model, certify=True)
    assert figure(result, "certified") == pytest.approx(EXACT)
    assert (distance_to_boundary(MODEL, X, Y, "linf") > EPS).sum() == EXACT * len(X) / 100
    data = {"x_train": X, "y_train": Y, "x_val": X, "y_val": Y}
    defended = evaluate(model, defense="nr", params={"nr": {"layer": "model.1"}}, eps=0, **data)
    assert not defended.failed
