import warnings

import pytest
import torch
from linear_toys import Function, linear_problem

import bench
from bench.errors import NotApplicable
from bench.system.export import pt2_file
from bench.system.export.tracing import trace

MODEL, X, Y = linear_problem(samples=8)


def system_of(module, **settings):
    result = bench.evaluate(
        module, X, Y, attack="none", eps=1, device="cpu", quiet=True, **settings
    )
    return result.systems["model", "none"]


def file_of(function, **settings):
    return pt2_file.load(pt2_file.serialise(trace(system_of(Function(function), **settings), X)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: MODEL(x.view(len(x), -1)),
        lambda x: MODEL(x.flatten(1)[:, None].squeeze()),  # it fails on a batch of one
        lambda x: MODEL(x.mul_(2) / 2).softmax(1),
    ],
    ids=["len", "squeeze", "in place, softmax"],
)
def test_a_file_gives_the_logits_for_any_batch_and_leaves_it_as_it_was(function):
    file = file_of(function)
    for size in (1, 2, 7):
        x = X[:size].clone()
        torch.testing.assert_close(file(x).scores, MODEL(X[:size]))
        assert x.equal(X[:size])


def test_the_highest_sigmoid_wins_also_above_the_range_that_certifiers_see():
    file = file_of(lambda x: (MODEL(x) / 4 + 9).sigmoid(), exclusive=True)
    assert file(X).scores.argmax(1).equal(Y)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: MODEL(x + 0.1 * torch.randn_like(x)), "randomised"),
        (lambda x: MODEL(x.view(8, 36)), "only batches of 8"),
        (lambda x: MODEL(x if x.max() <= 1 else x / 255), "branches on a tensor's values"),
        (lambda x: torch.cat([MODEL(one[None]) for one in x]), "fixes the batch size"),
        (lambda x: MODEL(torch.from_numpy(x.detach().numpy())), "numpy"),
    ],
)
def test_what_no_file_can_hold_is_refused_with_its_reason_alone(function, reason, capfd):
    system = system_of(Function(function))
    with pytest.raises(NotApplicable, match=reason):
        trace(system, X)
    assert capfd.readouterr().err == ""


def test_an_operator_from_another_library_is_refused():
    @torch.library.custom_op("export_test::same", mutates_args=())
    def same(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    same.register_fake(torch.empty_like)
    same.register_autograd(lambda context, gradient: gradient)
    with pytest.raises(NotApplicable, match=r"export_test\.same"):
        trace(system_of(Function(lambda x: MODEL(same(x)))), X)


def test_a_file_that_computes_in_float64_is_read_back(tmp_path):
    weight, bias = MODEL[1].weight.detach().double(), MODEL[1].bias.detach().double()
    precise = Function(lambda x: torch.addmm(bias, x.flatten(1).double(), weight.T).float())
    (tmp_path / "a.pt2").write_bytes(pt2_file.serialise(trace(system_of(precise), X)))
    result = bench.evaluate(tmp_path / "a.pt2", X, Y, attack="none", eps=1, quiet=True)
    torch.testing.assert_close(result.systems["a", "none"](X).scores, MODEL(X))


def test_torchscript_is_refused_by_name():
    with warnings.catch_warnings(action="ignore"):
        scripted = torch.jit.script(MODEL)
    with pytest.raises(NotApplicable, match="TorchScript"):
        trace(system_of(scripted), X)
