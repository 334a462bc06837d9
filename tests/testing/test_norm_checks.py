from types import SimpleNamespace

import pytest
import torch

import bench
from bench.testing import check_norm, norms
from bench.testing.toy import Stripes
from bench_plugins.norms import register_norms
from bench_plugins.norms.convex import L2Ball, LinfBall


def changed(base, **methods):
    return type("Faulty", (base,), methods)


def in_place(self, x, origin):
    return x.copy_(LinfBall.project(self, x, origin))


def one_radius(self, x, origin):
    return LinfBall.project(self.within(float(torch.as_tensor(self.eps).min())), x, origin)


FAULTS = {
    "length must return": changed(
        L2Ball, length=lambda s, delta: delta.flatten(1).norm(dim=1)[:, None]
    ),
    "not the length 1 for a gradient of the size 1[.]": changed(L2Ball, steepest=lambda s, g: g),
    "size 1e-30": changed(
        L2Ball, steepest=lambda s, g: g / (s.length(g) + 1e-12).view(-1, 1, 1, 1)
    ),
    "steepest does not gain": changed(LinfBall, steepest=lambda s, g: -g.sign()),
    "gains less than the gradient": changed(
        L2Ball, steepest=lambda s, g: L2Ball.steepest(s, g.sign())
    ),
    "project ends outside": changed(L2Ball, project=lambda s, x, origin: s.clip(x, origin)),
    "project moves a point": changed(
        LinfBall, project=lambda s, x, o: LinfBall.project(s, (x + o) / 2, o)
    ),
    r"in \[-20, 80\].*outside the box": changed(LinfBall, clip=lambda s, x, o: x.clamp(0, 1)),
    "furthest gains less": changed(LinfBall, furthest=lambda s, g, o: s.project(o - g, o)),
    "random_start does not leave": changed(L2Ball, random_start=lambda s, origin, random: origin),
    "random_start depends": changed(
        L2Ball, random_start=lambda s, o, _: s.furthest(torch.randn_like(o), o)
    ),
    "its own radius": changed(LinfBall, project=one_radius, random_start=bench.Ball.random_start),
    "writes to its arguments": changed(LinfBall, project=in_place),
    "is not x": changed(Stripes, inputs=lambda s, points, x: x * points[:, None, :, None]),
    "passes no gradient": changed(Stripes, inputs=lambda s, p, x: Stripes.inputs(s, p.detach(), x)),
}


@pytest.mark.slow
@pytest.mark.parametrize("norm", register_norms(), ids=lambda norm: norm.name)
def test_built_in_norms_pass(norm):
    check_norm(norm)


@pytest.mark.parametrize("message", FAULTS)
def test_each_fault_is_named(message, monkeypatch):
    monkeypatch.setattr(norms, "Registry", lambda: SimpleNamespace(attacks=[]))
    with pytest.raises(AssertionError, match=message):
        check_norm(bench.Norm(name="mine", ball=FAULTS[message]))


def test_a_ball_that_lacks_something_is_refused_when_it_is_registered():
    with pytest.raises(bench.BenchError, match='length and steepest and norm = "mine"'):
        bench.Norm(name="mine", ball=changed(bench.Ball))
    with pytest.raises(bench.BenchError, match=r"must be a subclass of bench\.Ball"):
        bench.Norm(name="mine", ball=L2Ball(1.0))
