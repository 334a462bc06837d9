"""`tox -e gpu` runs these."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch
import weak_features
from cpu_models import CPU_ONLY, frozen
from exact_distances import exact_distances
from linear_toys import codes, figure, informative_eps, linear_problem
from plugin_command import bench_command
from torch import nn

import bench
from bench.runtime.precision import full_precision
from bench.search.ledger import Ledger
from bench.search.target import Target
from bench.search.view import View
from bench.threat.randomness import keyed_randomness

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

QUICK = {"budget": "quick", "device": "cuda"}


@contextmanager
def no_waits():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


class Rounding(nn.Module):
    def forward(self, x):
        return (x * 2**16).round() / 2**16


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_every_attack_reaches_the_exact_figure_on_cuda_and_the_model_stays_put(norm):
    model, x, y = linear_problem()
    eps, exact = informative_eps(model, x, y, norm)
    result = bench.evaluate(model, x, y, norm=norm, eps=eps, device="cuda")
    assert not result.failed
    for attack in ("apgd-t", "fab-t", "adaptive", "worst-case"):
        assert figure(result, attack) == pytest.approx(exact)
    assert not model[-1].weight.is_cuda


def test_a_defended_network_gives_the_same_clean_outcomes_and_worst_case_as_on_the_cpu():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 3)
    model, x = nn.Sequential(*layers).eval(), torch.rand(200, 3, 8, 8)
    with torch.no_grad():
        model[-1].bias -= model(x).mean(0)
        y = model(x).argmax(1)
    settings = {"defense": "nr", "norm": "l2", "eps": 0.05, "budget": "quick"}
    cpu, cuda = (bench.evaluate(model, x, y, device=d, **settings) for d in ("cpu", "cuda"))
    assert not cuda.failed
    for attack in ("clean", "worst-case"):
        on_cpu = figure(cpu, attack, defense="nr")
        assert figure(cuda, attack, defense="nr") == pytest.approx(on_cpu, abs=2)


@pytest.mark.parametrize("norm", ["linf", "l2", "l1", "l0", "patch"])
def test_worst_case_and_minimal_reach_the_exact_answers_in_every_norm(norm):
    model, x, y = linear_problem(samples=20)
    exact = exact_distances(model, x, y, norm)
    ranked = np.sort(exact)[5:15]
    eps = ranked[0] if norm in ("l0", "patch") else ranked[np.diff(ranked).argmax() :][:2].mean()
    result = bench.evaluate(model, x, y, attack="worst-case", norm=norm, eps=float(eps), **QUICK)
    assert figure(result) == pytest.approx(100 * (exact > eps).mean())
    result = bench.evaluate(model, x, y, attack="minimal", norm=norm, **QUICK)
    found = result.samples.sort_values("index").evaded_at.to_numpy()
    assert (found >= exact * (1 - 1e-4)).all() and np.median(found) <= 1.01 * np.median(exact)


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_certificates_meet_the_attack(norm):
    model, x, y = linear_problem(samples=20)
    eps, exact = informative_eps(model, x, y, norm)
    settings = {"attack": "apgd-t,minimal", "norm": norm, "eps": eps, "certify": True}
    result = bench.evaluate(model, x, y, **settings, **QUICK)
    proved = figure(result, "certified", threat="all", eps=eps)
    assert proved == figure(result, eps=eps) == pytest.approx(exact)


def test_a_stand_in_gets_past_a_hidden_gradient():
    model, x, y = linear_problem(shape=(1, 32, 32), samples=20)
    eps, exact = informative_eps(model, x, y, "linf")
    settings = {"attack": "worst-case", "norm": "linf", "eps": eps}
    result = bench.evaluate(nn.Sequential(Rounding(), model), x, y, **settings, **QUICK)
    assert figure(result) == pytest.approx(exact) and "stand-in" in codes(result)


def test_a_model_trains_with_rules_and_every_defence_is_fitted_and_attacked(tmp_path):
    flags = ("--model", "small+c", "--set", "small+c.steps=100", "--threat", "white-box")
    flags += ("--defense", "all", "--attack", "mka,adaptive", "--samples", 10, "--out", tmp_path)
    ran = bench_command("run", *flags, "--budget", QUICK["budget"], "--device", QUICK["device"])
    assert ran.status == 0, ran.out + ran.err
    assert {"nr", "kb-reject"} <= set(bench.Result.load(tmp_path).summary.defense)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("workers", [None, 1])
@pytest.mark.parametrize("convert", CPU_ONLY)
def test_frozen_and_int8_models_give_the_cpus_records_beside_a_gpu(convert, workers):
    model, x, y = linear_problem(samples=20)
    model = convert(model, x)
    settings = {"attack": "worst-case", "eps": 0.05, "budget": "quick", "batch_size": 20}
    usual = bench.evaluate(model, x, y, workers=workers, **settings)
    on_cpu = bench.evaluate(model, x, y, device="cpu", **settings)
    assert not usual.failed and usual.samples.equals(on_cpu.samples)
    with pytest.raises(bench.BenchError, match="only on the CPU"):
        bench.evaluate(model, x, y, device="cuda", **settings)


@pytest.mark.filterwarnings("ignore")
def test_a_plain_trace_runs_on_the_gpu_and_a_frozen_file_does_not(tmp_path):
    model, x, y = linear_problem(samples=20)
    eps, exact = informative_eps(model, x, y, "linf")
    torch.jit.trace(model, x).save(tmp_path / "traced.pt")
    frozen(model, x).save(tmp_path / "frozen.pt")
    for name, on_cpu in (("traced.pt", False), ("frozen.pt", True)):
        result = bench.evaluate(tmp_path / name, x, y, attack="worst-case", norm="linf", eps=eps)
        assert figure(result) == pytest.approx(exact)
        assert ("CPU" in result.manifest.hardware["device"]) == on_cpu


def test_workers_on_the_gpu_reach_the_exact_figure():
    model, x, y = linear_problem(samples=20)
    eps, exact = informative_eps(model, x, y, "linf")
    result = bench.evaluate(model, x, y, attack="worst-case", norm="linf", eps=eps, workers=2)
    assert figure(result) == pytest.approx(exact)


@pytest.mark.parametrize("layer", [nn.Linear(512, 512), nn.Conv1d(512, 512, 3)])
def test_tf32_is_off_inside_and_back_afterwards(layer):
    device, x = torch.device("cuda"), torch.randn(64, 512, 512)
    exact = layer.double()(x.double())
    layer, x = layer.float().to(device), x.to(device)
    torch.set_float32_matmul_precision("high")
    try:
        before = layer(x)
        with full_precision(device):
            assert (layer(x).cpu() - exact).abs().max() < 5e-5  # TF32 is off by about 1e-3
        assert layer(x).equal(before)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_the_gradient_of_upsampling_is_the_same_every_time():
    device, resize = torch.device(QUICK["device"]), nn.Upsample(224, mode="bilinear")
    x = torch.rand(16, 3, 32, 32, device=device, requires_grad=True)
    weights = torch.randn(16, 3, 224, 224, device=device)
    with full_precision(device):
        first, *again = (torch.autograd.grad(resize(x), x, weights)[0] for _ in range(5))
    assert all(map(first.equal, again))


@pytest.mark.filterwarnings("error:.*non-deterministic")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_gradient_of_attention_is_the_same_every_time(dtype):
    device = torch.device(QUICK["device"])
    # Few heads and many tokens, for which the fused kernels split the keys among their blocks.
    x = torch.randn(1, 2, 2048, 64, device=device, dtype=dtype, requires_grad=True)
    weights, attend = torch.randn_like(x), nn.functional.scaled_dot_product_attention
    with full_precision(device):
        first, *again = (torch.autograd.grad(attend(x, x, x), x, weights)[0] for _ in range(5))
    assert all(map(first.equal, again))


def test_the_gpu_draws_the_cpus_numbers_without_a_wait():
    index, rows = torch.arange(5), torch.tensor([3, 0, 3])
    cpu, cuda = (keyed_randomness(0, "a", index, torch.device(d)) for d in ("cpu", "cuda"))
    cpu, rows = cpu.subset(rows), rows.cuda()
    with full_precision(rows.device), no_waits():
        uniform, normal = cuda.subset(rows).uniform(1001), cuda.subset(rows).normal(1001)
    assert torch.equal(uniform.cpu(), cpu.uniform(1001))
    assert torch.allclose(normal.cpu(), cpu.normal(1001), atol=1e-5)


@pytest.mark.parametrize("rough", [False, True])
def test_a_pass_does_not_wait_for_the_gpu(rough):
    x, y = torch.rand(8, 2).cuda(), torch.tensor([[1, 0]] * 8).cuda()
    labels = bench.Criterion(("a", "b"), (0, 1), exclusive=True)
    ledger = Ledger(x, y, labels, bench.Ball.of("linf", 1), [None])
    view = View(judged=nn.Identity(), module=nn.Identity())
    view = replace(view, exact=view if rough else None)
    target = Target(view, ledger, 0, torch.arange(8).cuda(), 8)
    with full_precision(x.device), no_waits():
        target.gradient((1 - y).float(), lambda output, _: output.scores[:, 1])
    assert target.evaded.all()


@pytest.mark.parametrize("method", ["pgd", "trades"])
def test_hardening_on_cuda_reaches_the_best_worst_case_and_repeats(method):
    settings = weak_features.THREAT | QUICK | {"method": method, "steps": 120, "learning_rate": 0.1}
    first, second = (
        bench.harden(weak_features.fragile(), *weak_features.TRAIN, **settings).cpu()
        for _ in range(2)
    )
    assert weak_features.exact_accuracy(first) == 90
    assert torch.equal(first.weight, second.weight)
