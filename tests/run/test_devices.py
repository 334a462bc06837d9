"""What can be known of MPS and CUDA on a machine that has neither."""

import pytest
import torch
from linear_toys import linear_problem
from torch import nn
from torch._decomp.decompositions import _upsample_linear_vec
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import bench
from bench.runtime.precision import deterministic_algorithms

LIKE_MPS = torch.device("cpu", 0)


class WithoutFloat64(TorchFunctionMode):
    """Follows what is sent to `LIKE_MPS`, and all that comes of it. None of it may be float64."""

    def __init__(self):
        super().__init__()
        self.sent = 0

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        given = tree_leaves((args, kwargs))
        there = any(hasattr(part, "there") for part in given if isinstance(part, torch.Tensor))
        if function == torch.Tensor.is_mps.__get__:
            return there
        if function == torch.Tensor.device.__get__:
            return LIKE_MPS if there else result
        named = [p for p in given if isinstance(p, torch.device | str) and "cpu" in str(p)]
        if function is torch.Tensor.to and isinstance(given[1], torch.Tensor):
            there = hasattr(given[1], "there")
        elif named or function is torch.Tensor.cpu:
            there = LIKE_MPS in named
        if function in (torch.Tensor.to, torch.Tensor.cpu) and there != hasattr(args[0], "there"):
            result, self.sent = result.clone(), self.sent + 1
        for part in tree_leaves(result) if there else ():
            if isinstance(part, torch.Tensor):
                assert part.dtype != torch.float64, f"{function.__name__} gives float64"
                part.there = True
        return result


def test_rules_defences_and_the_judge_keep_float64_off_a_device_like_mps(tmp_path, monkeypatch):
    monkeypatch.setattr("bench_defenses.kb_learned._TRAINING_STEPS", 2)
    model, x, y = linear_problem(samples=40)
    x = (255 * x).round() / 255
    (tmp_path / "one.rules").write_text("exactly_one(a, b, c, d, e)")
    settings = {"rules": tmp_path / "one.rules", "labels": list("abcde"), "levels": 256}
    settings |= {"defense": "kb-reject,kb-learned,nr", "attack": "apgd-ce"}
    settings |= {"norm": "linf", "eps": 0.01, "budget": "quick", "samples": 3}
    settings["params"] = {"nr": {"c": 1, "gamma": 1}, "apgd-ce": {"steps": 2}}
    with WithoutFloat64() as device:
        with pytest.raises(AssertionError, match="float64"):
            (x.to(LIKE_MPS) + 1).double()
        result = bench.evaluate(model, x, y, device=str(LIKE_MPS), **settings)
    assert not result.failed and device.sent > 10


def test_rules_hold_no_float64_that_would_move_with_them():
    knowledge = bench.Knowledge.from_text("a => b", ["a", "b"])
    assert torch.float64 not in {buffer.dtype for buffer in knowledge.buffers()}


def test_off_the_cpu_upsampling_takes_torchs_repeatable_path_which_gives_the_same():
    resize, x = nn.Upsample((9, 12), mode="bilinear"), torch.rand(2, 3, 4, 5, requires_grad=True)
    assert "Upsample" in resize(x.to("meta")).grad_fn.name()
    with deterministic_algorithms():
        assert "Upsample" not in resize(x.to("meta")).grad_fn.name()
    assert not torch.are_deterministic_algorithms_enabled()
    both, weights = (resize(x), _upsample_linear_vec(x, (9, 12), False, None)), torch.rand(9, 12)
    torch.testing.assert_close(*both)
    torch.testing.assert_close(*(torch.autograd.grad((y * weights).sum(), x) for y in both))
