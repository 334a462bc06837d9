from types import SimpleNamespace

import torch
from claims import Lambda

from bench.system.graph_hash import graph_digest
from bench.views.translation import Translated

X = torch.tensor([[0.1, 0.9, 0.4]])


def digest_of(function, margin=None, x=X):
    judged = function if isinstance(function, torch.nn.Module) else Lambda(function)
    return graph_digest(
        SimpleNamespace(judged=judged, margin=margin, answer=lambda x, _: judged(x)), x
    )


def opaque(x):
    return torch.from_numpy(2 * x.numpy())


def test_graphs_that_agree_on_the_input_have_different_digests():
    floor = torch.tensor([-7.0, -8.0, -9.0])
    digests = [
        digest_of(lambda x: x.clamp(min=-7)),
        digest_of(lambda x: x.clamp(min=-8)),
        digest_of(lambda x: x.clamp(max=7)),
        digest_of(lambda x: x.maximum(floor)),
        digest_of(lambda x: x.maximum(floor.flip(0).clone())),
        digest_of(lambda x: (x.relu(), x.abs())[0]),
        digest_of(lambda x: (x.relu(), x.abs())[1]),
        digest_of(lambda x: x.clamp(min=-7), margin=lambda scores: scores.amax(1) - 5),
        digest_of(lambda x: x.clamp(min=-7), margin=lambda scores: scores.amax(1) - 6),
        digest_of(Translated(Lambda(opaque), Lambda(lambda x: 2 * x.clamp(min=-7)))),
        digest_of(Translated(Lambda(opaque), Lambda(lambda x: 2 * x.clamp(min=-8)))),
    ]
    assert len(set(digests)) == len(digests)


def test_the_digest_depends_on_neither_the_input_nor_the_objects_identity():
    def make():
        weight = torch.arange(9.0).reshape(3, 3)
        return lambda x: (x @ weight).relu_()[:, :2]

    assert digest_of(make()) == digest_of(make(), x=1 - X) != digest_of(opaque)
    assert digest_of(opaque) == digest_of(opaque, x=1 - X)
