import pickle

import pytest
import torch
from linear_toys import figure, linear_problem

import bench
from bench.run import job

MODEL, X, Y = linear_problem(samples=20)
DEFENSES = """
from torch import nn
import bench

class Faint(nn.Module):
    def forward(self, scores):
        return 0.01 - scores.abs().amax(1)

def faint(setup):
    return bench.Rejector(setup.classifier, Faint())

def hooked(setup):
    module = faint(setup)
    module.register_forward_hook(lambda _, x, out: bench.Output(out.scores, out.margin + 1e6))
    return module

@bench.hookimpl
def register_defenses():
    return [bench.Defense(name=f.__name__, fit=f, needs_data=False) for f in (faint, hooked)]
"""


@pytest.fixture
def evaluate(tmp_path):
    (tmp_path / "defenses.py").write_text(DEFENSES)
    settings = {"plugin": tmp_path / "defenses.py", "attack": "apgd-ce", "eps": 0}
    return lambda defense: bench.evaluate(MODEL, X, Y, defense=defense, **settings)


def test_a_system_is_a_module_that_can_be_pickled_and_exported(evaluate, monkeypatch):
    built, fit_systems = [], job.fit_systems

    def keeping(*arguments, **keywords):
        built.append(fit_systems(*arguments, **keywords))
        return built[0]

    monkeypatch.setattr(job, "fit_systems", keeping)
    evaluate("faint")
    plain, defended = built[0].rows
    assert defended.judged is plain.judged and plain(X).margin is None
    assert torch.equal(pickle.loads(pickle.dumps(plain))(X).scores, MODEL(X))
    scores, margin = torch.export.export(defended, (X,)).module()(X)
    assert torch.equal(scores, MODEL(X)) and torch.equal(margin, 0.01 - scores.abs().amax(1))


def test_a_hook_on_a_rejector_is_part_of_what_is_judged(evaluate):
    assert figure(evaluate("hooked"), "clean", defense="hooked") == 0
