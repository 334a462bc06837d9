from uuid import uuid4

import pytest
import torch
from linear_toys import Function

import bench
from bench.testing import check_loader
from bench.views.translation import with_translation

X = torch.rand(8, 3, generator=torch.Generator().manual_seed(0))


def opaque(x):
    return 5 * x.detach()


def loader(accepts=lambda source: source in ("one", "two"), **changes):
    def load(setup):
        made = {name: change() for name, change in changes.items()}
        sound = {"judged": Function(opaque), "searched": Function(lambda x: 5 * x)}
        return bench.Loaded(name="m", **sound | {"digest": setup.source} | made)

    return bench.Loader(name="mine", accepts=accepts, load=load)


def test_a_sound_loader_passes():
    assert check_loader(loader(), "one", X, X.argmax(1), other="two") is None


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (loader(lambda source: isinstance(source, str)), "it accepts 'small'"),
        (loader(lambda source: source.endswith("e") or source == "two"), "any text or object"),
        (loader(digest=lambda: "same"), "the same hash"),
        (loader(digest=lambda: uuid4().hex), "different hashes"),
        (loader(searched=lambda: Function(lambda x: 5.01 * x)), "scores that differ"),
        (loader(searched=lambda: Function(opaque)), "no gradient"),
        (loader(searched=lambda: None, judged=lambda: Function(torch.neg)), "8 of 8 answers"),
    ],
)
def test_a_fault_is_named(faulty, message):
    with pytest.raises(AssertionError, match=message):
        check_loader(faulty, "one", X, X.argmax(1), other="two")


def test_a_twin_lends_its_gradient_but_never_its_values():
    translation = Function(lambda x: 5.0001 * x)
    loaded = bench.Loaded(name="m", judged=Function(opaque), searched=translation)
    x = X.clone().requires_grad_()
    scores = with_translation(loaded, X, bench.Domain())[0](x).scores
    assert torch.equal(scores, opaque(X))
    assert (torch.autograd.grad(scores.sum(), x)[0] == 5.0001).all()


def test_a_twin_that_is_right_only_on_the_samples_is_dropped_with_a_note():
    x = 0.4 + X / 5
    translation = Function(lambda x: 5 * x.clamp(0.4, 0.6))
    loaded = bench.Loaded(name="m", judged=Function(opaque), searched=translation)
    network, (note,) = with_translation(loaded, x, bench.Domain())
    assert torch.equal(network(x).scores, opaque(x)) and "queries attack it" in note
    assert not network(x.clone().requires_grad_()).scores.requires_grad
    with pytest.raises(bench.NotApplicable, match="torch version gives scores that differ"):
        torch.export.export(network, (x,))
