"""One timed run of one tool. Loading data and libraries is outside the clock."""

import resource
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

import torch
from cases import Case, load_case
from peers import PEERS, Counting, best_batch_size
from torch import Tensor, nn

import bench
from bench.plugin.registry import Registry
from bench.run import runner
from bench.run.datasets import load_dataset
from bench.run.settings.settings import settings_from

FOUR_ATTACKS = ("apgd-ce", "apgd-t", "fab-t", "square")
_DRAWS = 100
_DEVICE_BATCH = 512


@contextmanager
def _clock(figures: dict[str, Any]) -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    figures["seconds"] = round(time.perf_counter() - wall, 1)
    figures["cpu_seconds"] = round(time.process_time() - cpu, 1)
    figures["peak_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def attack_run(
    tool: str, case: str, attack: str, samples: int, device: str, budget: str = "standard"
) -> dict[str, Any]:
    data, figures = load_case(case, samples), {}
    if tool.startswith("bench"):
        evaluate = bench.evaluate
        params = {"worst-case": {"precision": "float32"}} if tool == "bench-float32" else {}
        Registry()
        with _clock(figures):
            summary = evaluate(
                data.model, data.x, data.y, attack=attack, norm=data.norm, eps=data.eps,
                device=device, budget=budget, params=params,
            ).summary  # fmt: skip
        line = summary[summary.attack == attack.replace("all", "worst-case")].iloc[0]
        passes = {name: int(line[name]) for name in ("forward", "backward")}
        return figures | passes | {"accuracy": round(line.accuracy, 2)}
    data = replace(data, model=data.model.to(device), x=data.x.to(device), y=data.y.to(device))
    batch_size, counted = best_batch_size(data), Counting(data.model).eval()
    with _clock(figures):
        found = PEERS[tool](replace(data, model=counted), attack, batch_size)
    passes = {"forward": counted.forward_passes, "backward": counted.backward_passes}
    return figures | passes | {"accuracy": _accuracy(data, found), "batch": batch_size}


@torch.no_grad()
def _accuracy(case: Case, found: Tensor) -> float:
    """An input outside the ball earns nothing. A random model is right in a share of its draws."""

    def right(x: Tensor) -> Tensor:
        draws = range(_DRAWS if case.randomised else 1)
        return torch.stack([case.model(x).argmax(1) == case.y for _ in draws]).float().mean(0)

    inside = bench.Ball.of(case.norm, case.eps * 1.001).contains(found, case.x)
    return round(100 * float(right(case.x).minimum(right(found).where(inside, 1)).mean()), 2)


def table_run(tool: str, case: str, attack: str, samples: int, device: str) -> dict[str, Any]:
    """The digits table's cells for the four attacks that the reference has, models trained."""
    models = ("small", "small+c", "small+cc")
    targets = [load_case(case, samples, model) for model in models]
    surrogate, figures = load_case(case, samples, surrogate=True), {}
    if tool == "bench":
        with TemporaryDirectory() as out, _clock(figures):
            flags = {"defense": "kb-reject", "attack": FOUR_ATTACKS, "samples": samples}
            settings, registry = settings_from(flags | {"out": out, "device": device}), Registry()
            runner.run(settings, registry, load_dataset(settings, registry))
        return figures
    # Each model has a row with rejection and one without, each white-box and by transfer.
    cells = [source for target in targets for source in (target, target, surrogate, surrogate)]
    with _clock(figures):
        for source in cells:
            for name in FOUR_ATTACKS:
                moved = Case(
                    *(part.to(device) for part in (source.model, source.x, source.y)),
                    source.norm, source.eps,
                )  # fmt: skip
                PEERS[tool](moved, name, samples)
    return figures


class _Sized(nn.Module):
    """Notes the size of each call, also of those to its copies."""

    sizes: ClassVar[list[int]] = []

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        self.sizes.append(len(x))
        return self.network(x)


def batches_run(tool: str, case: str, attack: str, samples: int, device: str) -> dict[str, Any]:
    """How many inputs the median call holds, the probes' and the judge's included."""
    data, figures = load_case(case, samples), {}
    settings = {"norm": data.norm, "eps": data.eps, "device": device, "batch_size": _DEVICE_BATCH}
    with _clock(figures):
        bench.evaluate(_Sized(data.model).eval(), data.x, data.y, attack=attack, **settings)
    calls = {"calls": len(_Sized.sizes), "median_call": statistics.median(_Sized.sizes)}
    return figures | calls | {"batch": _DEVICE_BATCH}


class _Timed(nn.Module):
    """ResNet-50, with the time that the search's copy of it spends forward and backward."""

    seconds, checked = 0.0, False

    def __init__(self) -> None:
        import timm

        super().__init__()
        self.network = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()

    def forward(self, x: Tensor) -> Tensor:
        # Only the search's copy has its batch norms folded away; the judge's is not on the clock.
        if not isinstance(self.network.bn1, nn.Identity):
            return self.network(x)
        if not self.checked:  # its first pass compares it with the original, before any attack
            self.checked = True
            return self.network(x)
        _Timed.seconds -= _now(x)
        x = x.view_as(x)
        scores = self.network(x)
        _Timed.seconds += _now(x)
        if scores.requires_grad:
            scores.register_hook(lambda g: setattr(_Timed, "seconds", _Timed.seconds - _now(g)))
            x.register_hook(lambda g: setattr(_Timed, "seconds", _Timed.seconds + _now(g)))
        return scores


def _now(tensor: Tensor) -> float:
    if tensor.is_cuda:
        torch.cuda.synchronize()
    return time.perf_counter()


def overhead_run(tool: str, case: str, attack: str, samples: int, device: str) -> dict[str, Any]:
    """The share of an attack's time on ResNet-50 at 64 pixels that is spent outside the model."""
    model, figures = _Timed(), {}
    x = torch.rand(samples, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        y = model(x).argmax(1)
    # So small a radius that every sample stays in the batch to the end.
    settings = {"norm": "l2", "eps": 1e-4, "budget": "quick", "device": device}
    params = {"apgd-t": {"targets": 1}, "fab-t": {"targets": 1}, "square": {"queries": 40}}
    with _clock(figures):
        summary = bench.evaluate(model, x, y, attack=attack, params=params, **settings).summary
    total = float(summary[summary.attack == attack].seconds.iloc[0])
    return figures | {"outside_model_percent": round(100 * (1 - _Timed.seconds / total), 1)}
