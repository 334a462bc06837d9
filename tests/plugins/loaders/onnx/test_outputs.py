"""An ONNX file's outputs are read for what they compute, whatever their shapes and names."""

import itertools

import pytest
import torch
from model_files import save_onnx, save_pt2
from torch import nn

import bench

pytestmark = pytest.mark.slow

DRAWS = torch.Generator().manual_seed(8)
X, WEIGHT = torch.rand(24, 4, generator=DRAWS), 3 * torch.randn(3, 4, generator=DRAWS)
EPS, SIGNS = 0.06, torch.tensor(list(itertools.product([-1, 1], repeat=4)))
QUICK = {"norm": "linf", "eps": EPS, "attack": "apgd-ce", "budget": "quick", "quiet": True}
ANY_BATCH = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}}


class Linear(nn.Module):
    def __init__(self, width, last=lambda z: z):
        super().__init__()
        self.register_buffer("weight", WEIGHT[:width].clone())
        self.last = last

    def forward(self, x):
        return self.last(nn.functional.linear(x - 0.5, self.weight))


def saved(folder, module, *names, batch=None):
    options = {"output_names": list(names)} | ({} if batch else ANY_BATCH)
    return save_onnx(module.eval(), (X[: batch or 2],), folder / "m.onnx", **options)


def robust(decide):
    """By brute force. Each answer has a convex region, so the corners decide."""
    same = [decide((X + EPS * sign).clamp(0, 1)) == decide(X) for sign in SIGNS]
    holds = torch.stack(same, 1).flatten(1).all(1)
    assert 2 < holds.sum() < len(X) - 2
    return holds.tolist()


def by_highest(width):
    return Linear(width, lambda z: z.argmax(1) if width > 1 else (z[:, 0] > 0).long())


def assert_certified_exactly(path, decide):
    samples = bench.evaluate(path, X, decide(X), certify=True, **QUICK | {"attack": "none"}).samples
    assert samples.certified_to.notna().tolist() == robust(decide)


@pytest.mark.parametrize(
    ("width", "last", "names", "batch"),
    [
        (1, lambda z: z[:, 0], ["y"], None),
        (1, lambda z: z.squeeze(), ["y"], 1),
        (1, lambda z: (z[:, 0], z[:, 0] > 0), ["y", "label"], 5),
        (3, lambda z: z[:, :, None, None], ["y"], 5),
        (3, lambda z: (z[:, None], z[:, :1, None] - 50), ["y", "margin"], None),
    ],
)
def test_outputs_of_any_shape_are_certified(tmp_path, width, last, names, batch):
    path = saved(tmp_path, Linear(width, last), *names, batch=batch)
    assert_certified_exactly(path, by_highest(width))


@pytest.mark.parametrize(("width", "last"), [(1, torch.squeeze), (3, lambda z: z[..., None, None])])
def test_so_are_those_of_an_exported_program(tmp_path, width, last):
    path = save_pt2(Linear(width, last), (X[:5],), tmp_path / "m.pt2")
    assert_certified_exactly(path, by_highest(width))


@pytest.mark.parametrize(
    ("width", "last"),
    [
        (2, lambda z: z.softmax(1)[:, 1]),
        (3, lambda z: z.softmax(1).clamp(1e-7, 1 - 1e-7)),
        (3, lambda z: (z.softmax(1) + 1e-9).log()),
    ],
)
def test_a_column_of_a_softmax_or_a_guard_on_it_is_certified(tmp_path, width, last):
    assert_certified_exactly(saved(tmp_path, Linear(width, last), "y"), by_highest(width))


@pytest.mark.parametrize(
    ("last", "decide"),
    [
        (lambda z: z.softmax(1)[:, 1], lambda p: (p > 0.5).long()),
        (lambda z: z.softmax(1).clamp(0.45, 1), lambda p: p.argmax(1)),
    ],
)
def test_one_that_changes_the_answer_is_kept(tmp_path, last, decide):
    module, settings = Linear(3, last), QUICK | {"attack": "none", "exclusive": True}
    result = bench.evaluate(saved(tmp_path, module, "y"), X, decide(module(X)), **settings)
    tied = (module(X).reshape(len(X), -1) == 0.45).all(1)  # a tie counts against the model
    assert (result.samples.clean != "correct").tolist() == tied.tolist()


LIMITS = torch.tensor([0.4, 0.55, 0.65])


@pytest.mark.parametrize(
    ("width", "scores", "decision"),
    [
        (1, torch.sigmoid, lambda z: z.sigmoid()[:, 0] >= 0.6),
        (1, lambda z: z, lambda z: torch.where(z[:, 0] > 0.3, 1, 0)),
        (1, torch.sigmoid, lambda z: (~(z[:, 0] < 0.3)).float()),
        (2, lambda z: z.softmax(1), lambda z: z.softmax(1)[:, 1] > 0.35),
        (3, lambda z: z, lambda z: (z.sigmoid() > LIMITS).int()),
    ],
)
def test_a_threshold_on_the_scores_decides_under_any_name(tmp_path, width, scores, decision):
    path = saved(tmp_path, Linear(width, lambda z: (scores(z), decision(z))), "a", "b")
    decide = Linear(width, lambda z: decision(z).long())
    settings = QUICK | {"attack": "worst-case", "certify": True}
    samples = bench.evaluate(path, X, decide(X), **settings).samples
    assert (samples.clean == "correct").all()
    assert samples.evaded_at.isna().tolist() == robust(decide)
    assert samples.certified_to[samples.evaded_at.notna()].isna().all()


@pytest.mark.parametrize(
    ("width", "flag"),
    [
        (2, lambda z: z.softmax(1).amax(1) < 0.6),
        (2, lambda z: z.softmax(1)[:, 0] > 0.8),
        (3, lambda z: z.softmax(1)[:, 1] > 0.8),
        (1, lambda z: z.abs()[:, 0] < 0.4),
    ],
)
def test_another_comparison_stops_the_run_until_it_is_named_as_the_margin(tmp_path, width, flag):
    path = saved(tmp_path, Linear(width, lambda z: (z, flag(z))), "a", "b")
    y, settings = by_highest(width)(X), QUICK | {"attack": "none"}
    with pytest.raises(bench.BenchError, match=r"output 'b'.*margin"):
        bench.evaluate(path, X, y, **settings)
    with pytest.raises(bench.BenchError, match="--margin b"):
        bench.evaluate(path, X, y, scores="a", **settings)
    samples = bench.evaluate(path, X, y, margin="b", **settings).samples
    assert (samples.clean == "rejected").tolist() == Linear(width, flag)(X).tolist()


@pytest.mark.parametrize(
    ("other", "advice"),
    [
        (lambda z: z.abs() < 0.2, "its decision or a rejection.*--margin"),
        (lambda z: torch.where(z.amax(1) > 0.5, z.argmax(1), -1), "gives '-1'.*'margin'"),
    ],
)
def test_an_unnamed_output_that_may_abstain_is_refused(tmp_path, other, advice):
    path = saved(tmp_path, Linear(3, lambda z: (z, other(z))), "a", "b")
    with pytest.raises(bench.BenchError, match=advice):
        bench.evaluate(path, X, by_highest(3)(X), **QUICK)


def by_top_two(z):
    best, second = z.topk(2).values.unbind(1)
    return z, 0.2 - best + second


def test_a_margin_from_the_top_two_is_attacked_and_certified_as_in_the_module(tmp_path):
    path = saved(tmp_path, Linear(3, by_top_two), "scores", "margin")
    models = {"file": path, "module": Linear(3, lambda z: bench.Output(*by_top_two(z)))}
    rows = bench.evaluate(models, X, by_highest(3)(X), certify=True, **QUICK).samples
    file, module = (rows[rows.model == name][["evaded_at", "certified_to"]] for name in models)
    assert file.isna().values.tolist() == module.isna().values.tolist() and file.count().all()


def test_an_untranslatable_margin_rejects_and_leaves_the_scores_their_gradient(tmp_path):
    module = Linear(3, lambda z: (z, z[:, 0].atan() - 1))
    path, y = saved(tmp_path, module, "scores", "margin"), by_highest(3)(X)
    result = bench.evaluate(path, X, y, certify=True, **QUICK | {"attack": "apgd-t"})
    rejected = module(X)[1] > 0
    assert (result.samples.clean == "rejected").tolist() == rejected.tolist() and rejected.any()
    corners = [module((X + EPS * sign).clamp(0, 1)) for sign in SIGNS]
    never = torch.stack([margin <= 0 for _, margin in corners]).all(0).numpy()
    holds = torch.tensor(robust(by_highest(3)))[never]
    assert result.samples.evaded_at.isna()[never].tolist() == holds.tolist() and not holds.all()
    note = result.summary.set_index("attack").note["certified"]
    assert "its margin cannot be translated" in note and "Atan" in note


def test_scores_that_are_stored_class_by_class_get_their_worst_case():
    module, decide = Linear(3, lambda z: z.T.contiguous().T), by_highest(3)
    samples = bench.evaluate(module, X, decide(X), **QUICK | {"attack": "worst-case"}).samples
    assert samples.evaded_at.isna().tolist() == robust(decide)
