"""The same model gets the same views as a module and as each kind of file."""

import pytest
import torch
from linear_toys import linear_problem
from torch import nn
from torch.nn.functional import one_hot

import bench
from bench.run import job
from bench.views.bpda.soft_operations import SoftOperations
from bench.views.bpda.torchscript import interpreted
from bench_plugins.experiments.broken_defenses.formats import FORMATS, export

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
_, X, _ = linear_problem(samples=16)


class Awkward(nn.Module):
    """It rounds, jumps, routes and votes."""

    def __init__(self):
        super().__init__()
        with bench.seeded(0):
            self.hidden, self.router = nn.Linear(36, 24), nn.Linear(36, 2)
            self.experts = nn.ModuleList(nn.Linear(24, 5) for _ in range(2))

    def forward(self, x):
        x = (x.flatten(1) * 16).round() / 4 - 2
        hidden = self.hidden(x)
        hidden = hidden * (hidden > 0.2)
        first = (self.router(x).argmax(1) == 0).unsqueeze(1)
        scores = torch.where(first, self.experts[0](hidden), self.experts[1](hidden))
        return scores + one_hot(scores.argmax(1), 5).float()


def views_of(model, monkeypatch):
    fitted, fit = [], job.fit_systems
    monkeypatch.setattr(
        job, "fit_systems", lambda *a, **k: fitted.append(fit(*a, **k)) or fitted[0]
    )
    bench.evaluate(model, X, Awkward()(X).argmax(1), norm="linf", eps=0, attack="worst-case")
    monkeypatch.undo()
    return fitted[0].rows[0].stand_ins


def what_the_views_show(model, monkeypatch):
    """The scores, margins and gradients of each."""
    shown = []
    for view in views_of(model, monkeypatch):
        x = X.clone().requires_grad_()
        values = torch.column_stack([part for part in view(x).output if part is not None])
        (gradient,) = torch.autograd.grad(values[:, [0, -1]].sum(), x)
        shown.append([values.detach(), gradient, view(X).output.scores])
    return shown


@pytest.mark.slow
@pytest.mark.parametrize("format_", [*FORMATS, "scripted"])
def test_a_file_has_its_modules_views(format_, tmp_path, monkeypatch):
    model = Awkward().eval()
    file = torch.jit.script(model) if format_ == "scripted" else export(model, X, format_, tmp_path)
    expected = what_the_views_show(model, monkeypatch)
    assert len(expected) > 5
    torch.testing.assert_close(what_the_views_show(file, monkeypatch), expected, atol=1e-3, rtol=0)


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.MaxPool2d(2))
        self.recurrent, self.last = nn.LSTM(4, 3, batch_first=True), nn.Linear(6, 5)

    def forward(self, x, repeats: int = 2):
        assert x.dim() == 4, "images"
        parts = []
        for one in x.split(1):
            with torch.no_grad():
                scale = 2.0 if one.mean() > 0.5 else 1.0
            parts.append(self.layers(one * scale))
        hidden, _ = self.recurrent(torch.cat(parts).flatten(2))
        named = {"scores": self.last(hidden.flatten(1))}
        while repeats > 0:
            named["scores"] = named["scores"].div(0.3, rounding_mode="floor")
            repeats -= 1
        return bench.Output(named["scores"], hidden[:, 0, 0].to(torch.float32))


def test_interpreted_torchscript_gives_what_torchscript_gives():
    script = torch.jit.script(Scripted().eval())
    expected = script(X), script(X, repeats=0)
    with interpreted(), SoftOperations() as watcher:
        seen = script(X), script(X, repeats=0)
        with pytest.raises(RuntimeError, match="images"):
            script(X[0])
    torch.testing.assert_close(list(map(tuple, seen)), list(map(tuple, expected)))
    assert seen[0]._fields == ("scores", "margin")
    assert not watcher.missed_some


class Routed(nn.Module):
    def __init__(self):
        super().__init__()
        with bench.seeded(0):
            self.layer = nn.Linear(36, 12)

    def forward(self, x):
        both = self.layer(x.flatten(1) - 0.5)
        answers = both[:, :10].unflatten(1, (2, 5))
        return answers[torch.arange(x.shape[0]), both[:, 10:].argmax(1)]


class ExitsAlone(Routed):
    """Written for one input at a time."""

    def forward(self, x):
        both = self.layer(x.flatten(1) - 0.5)
        exits = both[:, 10].max() > self.layer.bias[10]
        return torch.cond(exits, lambda z: z[:, :5] * 1, lambda z: z[:, 5:10] * 1, (both,))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "batch"), [(Routed, 5), (Routed, 16), (ExitsAlone, 1)])
def test_a_fixed_batch_has_the_routes_of_a_free_one(kind, batch, monkeypatch):
    model = kind().eval().requires_grad_(False)
    both = model.layer(X[:7].flatten(1) - 0.5)
    views = views_of(torch.export.export(model, (X[:batch],)), monkeypatch)
    first, second = (view(X[:7]).output for view in views if view.routed)
    if kind is ExitsAlone:
        first, second = second, first
    torch.testing.assert_close(torch.cat([first.scores, second.scores], 1), both[:, :10])
    rival = model.layer.bias[10] if kind is ExitsAlone else both[:, 11]
    torch.testing.assert_close(second.margin, both[:, 10] - rival)
