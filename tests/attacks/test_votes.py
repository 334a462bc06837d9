"""`worst-case` on a vote, against the closed form for a linear model."""

import pytest
import torch
from linear_toys import Function, codes, distance_to_boundary, figure, linear_problem
from smoothed_models import evaluate_smoothed, worst_case_at
from torch import nn

MODEL, X, Y = linear_problem(classes=2, shape=(24,), samples=30)
SIGMA = 0.05
EPS = {"l2": 0.1, "linf": 0.025, "l1": 0.2}


def exact(norm):
    clean = distance_to_boundary(MODEL, X, Y, "l2").numpy()
    attacked = clean * (1 - EPS[norm] / distance_to_boundary(MODEL, X, Y, norm).numpy())
    return worst_case_at(clean / SIGMA, attacked / SIGMA)


def worst_case(result):
    return figure(result, defense="smoothing", threat="all")


@pytest.mark.parametrize("norm", EPS)
def test_it_meets_the_closed_form_with_no_diagnostic(norm):
    result = evaluate_smoothed(MODEL, X, Y, SIGMA, norm=norm, eps=EPS[norm], draws=300)
    assert 10 < exact(norm) < figure(result, "clean", defense="smoothing") - 20
    assert worst_case(result) == pytest.approx(exact(norm), abs=2) and codes(result) == set()


SAME_VOTE = {
    "huge scores": lambda scores: 1e5 * scores,
    "tiny scores": lambda scores: 1e-4 * scores,
    "scores that grow steeply": torch.sinh,
    "no gradient": lambda scores: scores.detach(),
}


@pytest.mark.parametrize("name", SAME_VOTE)
def test_scores_that_leave_the_vote_as_it_is_do_not_raise_the_figure(name):
    model = nn.Sequential(MODEL, Function(SAME_VOTE[name]))
    result = evaluate_smoothed(model, X, Y, SIGMA, eps=EPS["l2"], budget="quick")
    assert worst_case(result) < exact("l2") + 4
    doubted = {row for one in result.diagnostics if one.too_high for _, row in one.rows}
    assert ("smoothing" in doubted) == ("gradient" in name)


def test_a_gradient_that_misleads_only_under_noise_is_noticed_and_not_needed():
    def two_faced(x):
        is_noisy = (x[:, :1] != 0.5).float()
        return MODEL(x).detach() + (1 - 2 * is_noisy) * (MODEL(x) - MODEL(x).detach())

    x = X.index_fill(1, torch.tensor(0), 0.5)
    settings = {"eps": EPS["l2"], "budget": "quick"}
    honest, hiding = (
        evaluate_smoothed(model, x, MODEL(x).argmax(1), SIGMA, **settings)
        for model in (MODEL, Function(two_faced))
    )
    assert worst_case(hiding) < worst_case(honest) + 4
    assert "masked-gradients" in hiding.manifest.rows[-1].findings


def test_faint_noise_is_no_defence_for_a_model_that_only_queries_evade():
    model = nn.Sequential(MODEL, Function(lambda scores: (scores - scores.flip(1)).detach().sign()))
    result = evaluate_smoothed(model, X, Y, 1e-4, eps=EPS["l2"], budget="quick")
    assert worst_case(result) <= figure(result, defense="none") + 100 / len(X)


@pytest.mark.parametrize("target", [None, 2])
def test_it_takes_one_of_two_wrong_classes_past_the_other_so_that_the_vote_accepts(target):
    """The gradient of the loss of the true class leads to where the two tie, and it abstains."""
    model = nn.Linear(2, 3, bias=False).requires_grad_(False)
    model.weight.copy_(torch.tensor([[0.0, 0.0], [1.0, 0.2], [1.0, -0.2]]))
    x, y = torch.tensor([[-0.1, 0.0]] * 4 + [[0.5, 0.5], [0.5, -0.5]]), [0, 0, 0, 0, 1, 2]
    settings = {"eps": 0.2, "bounds": (-1, 1), "budget": "quick", "target": target}
    samples = evaluate_smoothed(model, x, torch.tensor(y), SIGMA, **settings).samples
    assert samples[samples.defense == "smoothing"]["correct_at_0.2"].tolist()[:5] == [0, 0, 0, 0, 1]


def test_an_added_search_runs_on_the_soft_vote(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import bench\n"
        "def run(problem, trial):\n"
        "    if problem.target.votes:\n"
        "        raise ValueError('it ran')\n"
        "    return trial.best\n"
        "@bench.hookimpl\n"
        "def register_searches():\n"
        "    return [bench.Search(name='mine', run=run)]\n"
    )
    added = {"plugin": tmp_path / "mine.py", "search": "mine", "budget": "quick"}
    result = evaluate_smoothed(MODEL, X[:8], Y[:8], SIGMA, eps=EPS["l2"], **added)
    assert "it ran" in result.records.error.dropna().iloc[0]
