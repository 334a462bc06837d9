import numpy as np
import pytest
import torch
from digits_defenses import TEST, VAL, fitted, trained_network
from linear_toys import DUAL, Function, linear_problem
from torch import nn

import bench
from bench_defenses.cpr import CPR


def on_linear_model(norm, exclusive=True, **given):
    model, x, y = linear_problem(classes=2, samples=200)
    val, whole = bench.Split(x, nn.functional.one_hot(y)), bench.Ball.of(norm, 6.0)
    return (
        fitted(CPR, model, exclusive, val=val, ball=whole, **given),
        model.requires_grad_(False),
        x,
    )


@pytest.mark.parametrize("norm", DUAL)
def test_on_a_linear_model_it_rejects_what_is_within_the_radius_of_the_boundary(norm):
    defended, model, x = on_linear_model(norm)
    lead, normal = model(x).diff()[:, 0], model[-1].weight.diff(dim=0)[0]
    slope = normal.norm(p=DUAL[norm])
    margin = defended(x.requires_grad_()).margin
    torch.testing.assert_close(margin, defended.ball.eps * slope - lead.abs(), atol=1e-4, rtol=0)
    assert (margin > 0).sum() == 20
    (gradient,) = torch.autograd.grad(margin.sum(), x)
    torch.testing.assert_close(gradient.flatten(1), -lead.sign()[:, None] * normal)


def test_of_several_labels_any_that_changes_counts():
    layer = nn.Linear(64, 10).requires_grad_(False)
    layer.weight.copy_(torch.eye(10, 64))
    layer.bias.fill_(-0.52)
    given = {"ball": bench.Ball.of("linf", 1.0), "params": {"radius": 0.05}}
    defended = fitted(CPR, nn.Sequential(nn.Flatten(), layer), False, **given)
    near = (TEST.inputs().flatten(1)[:, :10] - 0.52).abs().amin(1) < 0.05
    assert torch.equal(defended(TEST.inputs()).margin > 0, near)
    assert "takes the place of the reject rate" in defended.caption_notes[0]


@pytest.mark.slow
def test_it_rejects_where_arts_pgd_changes_the_prediction():
    evasion = pytest.importorskip("art.attacks.evasion")
    from art.estimators.classification import PyTorchClassifier

    network, x = trained_network(), TEST.inputs()
    wrapped = PyTorchClassifier(
        network, nn.CrossEntropyLoss(), (1, 8, 8), 10, clip_values=(0, 1), device_type="cpu"
    )
    pgd = evasion.ProjectedGradientDescent(
        wrapped, np.inf, eps=0.05, eps_step=0.01, max_iter=10, batch_size=200, verbose=False
    )
    changed = network(torch.tensor(pgd.generate(x.numpy()))).argmax(1) != network(x).argmax(1)
    params = {"radius": 0.05, "steps": 10}
    defended = fitted(CPR, ball=bench.Ball.of("linf", 1.0), params=params)
    assert torch.equal(defended(x).margin > 0, changed)
    assert 20 < changed.sum() < 180


def test_the_margin_is_the_same_in_any_mode_and_batch():
    defended, x = fitted(CPR), VAL[:20].inputs()
    margin = defended(x.clone().requires_grad_()).margin.detach()
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            assert torch.equal(defended(x.clone()).margin, margin)
    alone = torch.cat([defended(one).margin for one in x.split(1)])
    torch.testing.assert_close(alone, margin, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"network": Function(lambda x: trained_network()(x.detach()))}, "model has none"),
        ({"network": Function(lambda x: trained_network()(x.round()))}, "model has none"),
        ({"ball": bench.Ball.of("l0", 64)}, "Change --norm"),
        ({"params": {"radius": 8}}, "holds every input"),
    ],
)
def test_where_its_pgd_cannot_work_it_is_refused(changes, cause):
    with pytest.raises(bench.BenchError, match=cause):
        fitted(CPR, **changes)
