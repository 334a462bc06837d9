"""What has changed is never answered from the cache or from an earlier run."""

import sys
from importlib import import_module

import pytest
import torch
from linear_toys import linear_problem
from torch import nn

import bench
from bench.cache.code_hash import code_digest, layers_digest
from bench.training.frozen_features import frozen_features

MODEL, X, Y = linear_problem(samples=8)


class Backward(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x.detach() + self.factor * (x - x.detach())


def test_a_change_to_a_layers_backward_pass_alone_does_not_resume(tmp_path):
    def evaluate(factor):
        model = nn.Sequential(Backward(factor), MODEL)
        bench.evaluate(model, X, Y, eps=0.1, attack="mka", budget="quick", out=tmp_path)

    evaluate(-1)
    evaluate(-1)
    with pytest.raises(bench.BenchError, match="not this run's"):
        evaluate(1)


@pytest.mark.parametrize(
    ("statement", "file"),
    [
        ("from .sizes import STEPS", "own/sizes.py"),
        ("from . import STEPS", "own/__init__.py"),
        ("from own.sizes import STEPS", "own/sizes.py"),
        ("from beside import STEPS", "beside.py"),
    ],
)
def test_a_constant_that_a_packaged_plugin_imports_is_in_the_key_of_its_weights(
    tmp_path, monkeypatch, statement, file
):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "model.py").write_text(f"{statement}\ndef train(): return STEPS")
    (tmp_path / file).write_text("STEPS = 0")
    monkeypatch.syspath_prepend(tmp_path)
    train = import_module("own.model").train
    before = code_digest(train, whole_packages=False)
    (tmp_path / "own" / "unrelated.py").write_text("")
    unrelated = code_digest(train, whole_packages=False)
    (tmp_path / file).write_text("STEPS = 500")
    after = code_digest(train, whole_packages=False)
    for name in ("own", "own.model", "own.sizes", "beside"):
        sys.modules.pop(name, None)
    assert before == unrelated != after


def test_a_notebooks_layer_is_hashed_with_the_functions_and_constants_that_it_uses():
    def hashed(constant, body):
        space = {"__name__": "__main__", "nn": nn}
        exec(
            f"K = {constant}\ndef helper(x): return {body}\n"
            "class Layer(nn.Module):\n    def forward(self, x): return helper(x)",
            space,
        )
        return layers_digest(nn.Sequential(space["Layer"]()))

    assert hashed(1, "x * K") == hashed(1, "x * K")
    assert len({hashed(1, "x * K"), hashed(2, "x * K"), hashed(1, "x + K")}) == 3


def test_a_constant_of_a_frozen_stage_is_in_the_key_of_its_features():
    class Scaled(Backward):
        def forward(self, x):
            return self.factor * x

    split = bench.Split(X, torch.eye(5)[Y])
    for factor in (1, 2):
        features = frozen_features(Scaled(factor), split, torch.device("cpu")).inputs()
        torch.testing.assert_close(features, factor * X, atol=1e-3, rtol=0)


def test_an_attribute_is_hashed_even_if_it_changes_no_probed_output():
    assert layers_digest(Backward(1)) == layers_digest(Backward(1)) != layers_digest(Backward(2))


def test_a_run_with_a_surrogate_takes_a_further_attack_and_one_without_is_not_reused(tmp_path):
    def passes(attack, **settings):
        usual = {"eps": 0.01, "budget": "quick", "threat": "white-box", "out": tmp_path}
        return bench.evaluate(MODEL, X, Y, attack=attack, **usual | settings).records.forward.sum()

    alone = passes("worst-case")
    passes("mka", surrogate=MODEL)
    assert passes("worst-case", surrogate=MODEL) > alone
