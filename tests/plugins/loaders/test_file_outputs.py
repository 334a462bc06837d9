"""Each kind of model file is read as its runtime answers: margin, squash and integer inputs."""

import warnings

import pytest
import torch
from model_files import save_onnx, save_pt2, save_traced
from torch import nn
from torch.nn import functional

import bench
from bench.model.logits import form_of, output_of
from bench.views.translation import with_translation
from bench_plugins.loaders import EXPORTED, ONNX, TORCHSCRIPT

pytestmark = pytest.mark.slow

DRAWS = torch.Generator().manual_seed(3)
X, WEIGHT = torch.rand(16, 5, generator=DRAWS), 3 * torch.randn(3, 5, generator=DRAWS)
LOGITS = (X - 0.5) @ WEIGHT.T
Y, EPS = LOGITS.argmax(1), 0.06
QUICK = {"norm": "linf", "eps": EPS, "attack": "apgd-t", "budget": "quick", "quiet": True}


def save_scripted(module, _example, path):
    with warnings.catch_warnings(action="ignore"):
        torch.jit.script(module).save(path)
    return path


FORMATS = {
    "onnx": (save_onnx, "m.onnx", ONNX),
    "pt2": (save_pt2, "m.pt2", EXPORTED),
    "traced": (save_traced, "m.pt", TORCHSCRIPT),
    "scripted": (save_scripted, "m.pt", TORCHSCRIPT),
}


def saved(kind, module, folder, example=X[:2], **options):
    save, name, _ = FORMATS[kind]
    return save(module.eval(), (example,), folder / name, **options)


def ending_in(last, scale=1.0):
    class Linear(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weight", scale * WEIGHT)

        def forward(self, x):
            return last(functional.linear(x - 0.5, self.weight))

    return Linear()


def robust(x=X, eps=EPS):
    """In closed form: at the worst corner for each other class."""
    gaps = WEIGHT[Y][:, None] - WEIGHT
    corners = (x[:, None] - eps * gaps.sign()).clamp(0, 1)
    holds = ((gaps * (corners - 0.5)).sum(2) >= 0).all(1)
    assert 2 < holds.sum() < len(x) - 2
    return holds.tolist()


def plain(z):
    return functional.softmax(z, dim=-1)


def through_its_log(z):
    return functional.log_softmax(z, dim=1).exp()


def log_of_it(z):
    return z.softmax(1).log()


def shifted_first(z):
    return (z - z.amax(1, keepdim=True)).softmax(1)


def by_hand(z):
    shares = (z - z.max(1, keepdim=True)[0]).exp()
    return shares / shares.sum(1).unsqueeze(1).expand_as(shares)


def by_log_sum(z):
    return z - z.logsumexp(1, keepdim=True)


def reshaped_and_cast(z):
    return z[:, :, None, None].softmax(1).flatten(1).double().float().detach()


SOFTMAXES = (plain, through_its_log, log_of_it, shifted_first, by_hand, by_log_sum)


def network_in(kind, path):
    dataset = bench.Dataset(labels=bench.Labels(("a", "b", "c"), (0, 1, 2), True), test=None)
    setup = bench.LoaderSetup(source=str(path), dataset=dataset, input_shape=(5,), params=None)
    loaded = FORMATS[kind][2].load(setup)
    loaded = loaded.bind(bench.Signature(exclusive=True)) if loaded.bind else loaded
    return with_translation(loaded, X, dataset.domain)[0]


def assert_gives_logits(network, logits_of):
    form = form_of(network, X)
    for _ in range(3):  # TorchScript optimises a graph that it has run before
        x = X.clone().requires_grad_()
        pair = output_of(network, x, form).scores, logits_of(x)
        torch.testing.assert_close(*pair, atol=1e-2, rtol=1e-4)
        gradients = [torch.autograd.grad(scores[:, 0].sum(), x)[0] for scores in pair]
        torch.testing.assert_close(*gradients, atol=1e-2, rtol=1e-4)


@pytest.mark.parametrize("softmax", [*SOFTMAXES, reshaped_and_cast])
@pytest.mark.parametrize("kind", FORMATS)
def test_a_saturated_softmax_gives_way_to_its_logits(tmp_path, kind, softmax):
    path = saved(kind, ending_in(softmax, 400), tmp_path)
    assert_gives_logits(network_in(kind, path), lambda x: 400 * (x - 0.5) @ WEIGHT.T)


def after_a_step_that_autograd_saves(z):
    return (300 * z).relu().softmax(1)


def after_a_step_in_place(z):
    return (300 * z).relu_().softmax(1)


def with_its_batch_size_fixed(z):
    return (300 * z.relu() + torch.zeros(2, 3)).softmax(1)


@pytest.mark.parametrize(
    ("kind", "last"),
    [
        ("traced", after_a_step_that_autograd_saves),
        ("scripted", after_a_step_in_place),
        ("pt2", with_its_batch_size_fixed),
    ],
)
def test_the_logits_keep_the_steps_before_them(tmp_path, kind, last):
    network = network_in(kind, saved(kind, ending_in(last), tmp_path))
    assert_gives_logits(network, lambda x: 300 * ((x - 0.5) @ WEIGHT.T).relu())


@pytest.mark.parametrize("kind", ["onnx", "pt2", "traced"])
def test_a_softmax_along_another_axis_stays(tmp_path, kind):
    module = ending_in(lambda z: torch.stack([z, z.flip(1) * 3], 2).softmax(2)[:, :, 0])
    network = network_in(kind, saved(kind, module, tmp_path))
    scores = output_of(network, X, form_of(network, X)).scores
    assert scores.argmax(1).tolist() == module(X).argmax(1).tolist() != Y.tolist()


@pytest.mark.parametrize(("kind", "softmax"), [("onnx", by_hand), ("pt2", shifted_first)])
def test_certificates_reach_the_closed_form_behind_a_softmax(tmp_path, kind, softmax):
    path = saved(kind, ending_in(softmax, 50), tmp_path)
    samples = bench.evaluate(path, X, Y, certify=True, **QUICK).samples
    assert samples.certified_to.notna().tolist() == samples.evaded_at.isna().tolist() == robust()


@pytest.mark.parametrize("kind", ["onnx", "pt2", "traced"])
def test_the_first_of_several_saturated_sigmoids_wins(tmp_path, kind):
    module = ending_in(lambda z: (z + 25).sigmoid(), 2)
    answers, path = module(X).argmax(1), saved(kind, module, tmp_path)
    if kind == "onnx":
        session = pytest.importorskip("onnxruntime").InferenceSession(path)
        given = [{session.get_inputs()[0].name: pair.numpy()} for pair in X.split(2)]
        answers = torch.cat([torch.tensor(session.run(None, one)[0]) for one in given]).argmax(1)
    assert 3 < (answers != Y).sum() < len(X)
    settings = QUICK | {"attack": "none", "certify": True, "exclusive": True}
    samples = bench.evaluate(path, X, Y, **settings).samples
    assert (samples.clean == "correct").tolist() == (answers == Y).tolist()
    assert samples.certified_to[(answers != Y).tolist()].isna().all()


@pytest.mark.parametrize("kind", ["onnx", "pt2", "traced"])
def test_saturated_sigmoids_of_several_labels_are_attacked_through_their_logits(tmp_path, kind):
    path, on = saved(kind, ending_in(torch.sigmoid, 400), tmp_path), LOGITS > 0
    sides = (2 * on - 1)[:, :, None] * WEIGHT
    corners = (X[:, None] - EPS / 2 * sides.sign()).clamp(0, 1)
    holds = ((sides * (corners - 0.5)).sum(2) > 0).all(1)
    result = bench.evaluate(path, X, on.long(), **QUICK | {"attack": "worst-case", "eps": EPS / 2})
    assert result.samples.evaded_at.isna().tolist() == holds.tolist() and 2 < holds.sum() < 14


def rejecting(z):
    return bench.Output(z.softmax(1), 0.8 - z.amax(1))


@pytest.mark.parametrize("kind", FORMATS)
def test_a_margin_rejects_as_in_the_module(tmp_path, kind):
    named = {"output_names": ["scores", "margin"]} if kind == "onnx" else {}
    path, stated = saved(kind, ending_in(rejecting), tmp_path, **named), {}
    if kind == "traced":  # which keeps no names
        with pytest.raises(bench.BenchError, match="--margin 1"):
            bench.evaluate(path, X, Y, **QUICK)
        stated = {"margin": "1"}
    models = {"file": path, "module": ending_in(rejecting)}
    rows = bench.evaluate(models, X, Y, **QUICK | stated).samples.groupby("model")
    file, module = rows.get_group("file"), rows.get_group("module")
    rejected = (LOGITS.amax(1) < 0.8).tolist()
    assert (file.clean == "rejected").tolist() == rejected and 2 < sum(rejected) < 14
    assert file.evaded_at.isna().tolist() == module.evaded_at.isna().tolist()


@pytest.mark.parametrize("kind", ["onnx", "pt2", "traced"])
def test_the_output_that_fits_the_labels_is_the_scores_unless_another_is_stated(tmp_path, kind):
    module = ending_in(lambda z: (torch.cat([-z, -z], 1), z, z.roll(1, 1)))
    path, settings = saved(kind, module, tmp_path), QUICK | {"attack": "none"}
    assert (bench.evaluate(path, X, Y, **settings).samples.clean == "correct").all()
    stated = bench.evaluate(path, X, (Y + 1) % 3, scores="2", **settings)
    assert (stated.samples.clean == "correct").all()


class OnBytes(nn.Module):
    def __init__(self, before):
        super().__init__()
        self.before, self.linear = before, ending_in(plain)

    def forward(self, x):
        return self.linear(self.before(x).float() / 255)


BYTES = (255 * X).round().byte()
ON_LEVELS = QUICK | {"eps": 15, "bounds": (0, 255), "levels": 256}


@pytest.mark.parametrize("kind", ["onnx", "pt2", "traced"])
def test_integer_inputs_are_attacked_on_their_levels(tmp_path, kind):
    path = saved(kind, OnBytes(lambda x: x.flatten(1)), tmp_path, BYTES[:2])
    samples = bench.evaluate(path, BYTES, Y, certify=kind != "traced", **ON_LEVELS).samples
    assert samples.evaded_at.isna().tolist() == robust(BYTES / 255, 15 / 255)
    if kind != "traced":
        assert samples.certified_to.notna().tolist() == samples.evaded_at.isna().tolist()
    with pytest.raises(bench.BenchError, match=r"takes uint8 inputs.*--levels"):
        bench.evaluate(path, X, Y, **QUICK)


@pytest.mark.parametrize("kind", ["onnx", "pt2", "traced"])
def test_integers_that_wrap_are_judged_as_they_wrap_and_not_certified(tmp_path, kind):
    module = OnBytes(lambda x: x + x)
    path, answers = saved(kind, module, tmp_path, BYTES[:2]), module(BYTES).argmax(1)
    assert answers.tolist() != module(BYTES.float()).argmax(1).tolist()
    settings = ON_LEVELS | {"attack": "none", "certify": True}
    samples = bench.evaluate(path, BYTES, answers, **settings).samples
    assert (samples.clean == "correct").all() and samples.certified_to.isna().all()


DIMMING = """
import torch
import bench


class Dimmed(torch.nn.Sequential):
    def forward(self, x):
        return super().forward(0.9 * x)


@bench.hookimpl
def register_defenses():
    return [bench.Defense(name="dim", fit=lambda setup: Dimmed(setup.classifier), needs_data=False)]
"""


def test_a_defence_that_leaves_the_levels_of_an_integer_model_is_not_certified(tmp_path):
    (plugin := tmp_path / "dimming.py").write_text(DIMMING)
    path = saved("onnx", OnBytes(lambda x: x), tmp_path, BYTES[:2])
    settings = ON_LEVELS | {"attack": "none", "defense": "dim", "plugin": [plugin]}
    result = bench.evaluate(path, BYTES, Y, certify=True, **settings)
    certified = result.samples.groupby("defense").certified_to.count()
    assert certified["dim"] == 0 and "takes integers" in " ".join(result.summary.note.fillna(""))
