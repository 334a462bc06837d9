from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from gpu_waits import as_on_a_gpu, gpu_waits
from linear_toys import informative_eps, linear_problem
from torch import nn

import bench
from bench import Ball, Criterion, Domain
from bench.run import targets
from bench.search import backlog
from bench.search.ledger import Ledger
from bench.search.target import Target
from bench.search.view import View

LABELS = Criterion(tuple("abcd"), (0, 1, 2, 3), exclusive=True)
SAMPLES = 30


class FirstRow(nn.Module):
    def forward(self, x):
        return x[:, 0, 0]


class Rejects(nn.Module):
    def forward(self, scores):
        return scores[:, 3] - 0.6


def scene(ball, labels=LABELS, **how):
    """A target whose scores are four of its input's values, and a rough one that often errs."""
    y = torch.eye(4, dtype=torch.long)[:1].repeat(SAMPLES, 1)
    x = torch.full((SAMPLES, 1, 4, 4), 0.4)
    x[:, 0, 0, 0] = 0.7
    first_row = FirstRow()
    exact = View(judged=first_row, module=first_row, **how)
    rough = replace(exact, module=lambda x: first_row(x) + 0.1 * x[:, 0, 1] * (1 - y[0]))
    ledger = Ledger(x, y, labels, ball, [None, Rejects()])
    target = Target(exact, ledger, 1, torch.arange(SAMPLES), 16)
    return x, replace(target, _rough=lambda: replace(rough, exact=exact)), ledger


def loss(output, _rows):
    return output.scores[:, 1]


def wander(x, target, passes, read=None):
    """Queries at random, for some samples twice, and writes each query over the last."""
    random, query, seen = torch.Generator().manual_seed(0), x.clone(), []
    for step in range(passes):
        rows = torch.randint(SAMPLES, (SAMPLES,), generator=random)
        query.copy_(x + 0.42 * (torch.rand(x.shape, generator=random) - 0.5))
        (target if step % 17 == 9 else target.rough).gradient(query, loss, rows)
        if read and step % 7 == 6:
            seen.append(read(target))
    return seen


READS = {
    "nothing": None,
    "evaded": lambda target: target.evaded,
    "nearest": lambda target: target.nearest,
    "evading": lambda target: target.evading(torch.zeros(SAMPLES, 1, 4, 4)),
    "credit": lambda target: target.credit(str(target._ledger.backward.sum())) or torch.ones(1),
}


@pytest.mark.parametrize("read", READS)
def test_putting_off_the_float32_passes_changes_nothing_that_is_found_or_counted(read):
    def search(device):
        x, target, ledger = scene(Ball.of("linf", 0.208))
        with device:
            seen = wander(x, target, 25, READS[read])
            ledger.backlog.settle()
        assert 0 < ledger.settled(1).sum() < SAMPLES
        counts = ledger.forward, ledger.backward, ledger.evaded_after
        return [*seen, *counts, ledger.queries(0), ledger.queries(1)], ledger.searches

    (at_once, finders), (put_off, later_finders) = search(nullcontext()), search(as_on_a_gpu())
    assert all(map(torch.equal, at_once, put_off)) and (finders == later_finders).all()


@pytest.mark.parametrize("norm", ["linf", "l2", "l1", "l0"])
@pytest.mark.parametrize("domain", [Domain(), Domain(levels=11)])
@pytest.mark.parametrize("labels", [LABELS, Criterion(LABELS.names, (0, 2, 1), True, target=1)])
@pytest.mark.parametrize("how", [{}, {"draws": 3, "jitter": 0.5}, {"checked": True}])
def test_no_pass_waits_for_a_gpu(norm, domain, labels, how):
    x, target, _ = scene(Ball.of(norm, 2, domain), labels, **how)
    query = x.roll(1, 3)
    target(x)  # whatever is copied to the device once
    with gpu_waits() as waits:
        target(query)
        target.gradient(query, loss)
        target.evading(x), target.nearest
    assert waits == []


def test_many_rough_passes_wait_once():
    x, target, _ = scene(Ball.of("linf", 0.3))
    with gpu_waits() as waits:
        for _ in range(25):
            target.rough.gradient(x.roll(1, 3) / 2 + x / 2.01, loss)
        assert waits == []
        evaded = target.evaded & target.evaded
    assert waits == ["tolist"] and evaded.all()


@pytest.mark.parametrize(("limit", "value"), [("_MOST_PASSES", 5), ("_MOST_VALUES", 5 * 480)])
def test_the_backlog_is_settled_when_it_is_full(monkeypatch, limit, value):
    monkeypatch.setattr(backlog, limit, value)
    x, target, ledger = scene(Ball.of("linf", 0.3))
    with gpu_waits() as waits:
        for _ in range(12):
            target.rough(x)
    assert len(waits) == 2 and (ledger.forward == 10).all()


FORGETFUL = """
import bench

def run(problem):
    def loss(output, rows):
        return problem.labels.loss(output, problem.y[rows])

    _, gradient, _ = problem.target.gradient(problem.x, loss)
    problem.target.rough(problem.ball.furthest(gradient, problem.x))
    return problem.x

@bench.hookimpl
def register_attacks():
    return [bench.Attack(name="forgetful", run=run)]
"""


def test_an_evasion_counts_though_the_attack_never_asks_for_it(monkeypatch, tmp_path):
    (plugin := tmp_path / "plugin.py").write_text(FORGETFUL)
    monkeypatch.setattr(
        targets.Targets, "_rough_view", lambda _, exact, *__: replace(exact, exact=exact)
    )
    model, x, y = linear_problem(samples=20)
    eps, _ = informative_eps(model, x, y, "linf")
    settings = {"attack": "forgetful", "norm": "linf", "eps": eps, "plugin": plugin}
    at_once = bench.evaluate(model, x, y, **settings).records.drop(columns="seconds")
    with as_on_a_gpu():
        put_off = bench.evaluate(model, x, y, **settings).records.drop(columns="seconds")
    assert (at_once.evaded_after > 0).any() and put_off.equals(at_once)
