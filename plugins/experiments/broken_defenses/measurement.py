"""Measures one defence under AutoAttack, its expert attack and `worst-case`, with a cache."""

import inspect
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import bench

from .autoattack_baseline import Effort, autoattack, passes_gradient
from .exhibit import Exhibit
from .expert_attack import expert_attack, expert_attack_with_eot
from .formats import FORMATS, export
from .judging import DRAWS, accuracy_left, as_output, shares
from .networks import Networks

Cell = dict[str, Any]


@dataclass(frozen=True)
class Size:
    autoattack: Effort
    expert_steps: int
    budget: str
    """Of bench's own attack."""


SIZES = {
    "small": Size(Effort(steps=25, targets=3, queries=500, draws=5), 50, "standard"),
    "paper": Size(Effort(steps=100, targets=9, queries=5000, draws=20), 200, "standard"),
}


@dataclass(frozen=True)
class Measurement:
    """One defence on one data set."""

    exhibit: Exhibit
    networks: Networks
    setup: bench.ExperimentSetup

    @cached_property
    def model(self) -> nn.Module:
        return self.exhibit.build(self.networks).eval()

    @property
    def folder(self) -> Path:
        return self.setup.out / self.networks.images.name / self.exhibit.name

    @property
    def draws(self) -> int:
        return DRAWS if self.exhibit.randomised else 1

    def clean(self) -> float:
        self._seed()
        return 100 * float(shares(self.model, *self.networks.images.test, self.draws)[0].mean())

    def autoattack(self) -> Cell:
        effort, images = SIZES[self.setup.size].autoattack, self.networks.images
        (x, y), randomised = images.test, self.exhibit.randomised

        def attack() -> Cell:
            found = autoattack(self.model, x, y, images.eps, effort, randomised, self.setup.seed)
            return self._judge(found) | {"square_only": not passes_gradient(self.model, x)}

        return self._cached("autoattack", [effort, *_code(autoattack, shares)], attack)

    def expert_attack(self) -> Cell:
        steps, images = SIZES[self.setup.size].expert_steps, self.networks.images
        search = expert_attack_with_eot if self.exhibit.randomised else expert_attack

        def attack() -> Cell:
            stand_ins = self.exhibit.stand_ins(self.model)
            return self._judge(search(self.model, stand_ins, *images.test, images.eps, steps))

        code = _code(search, shares, self.exhibit.stand_ins)
        return self._cached("written", [steps, *code], attack)

    def ours(self, format_: str | None = None) -> Cell:
        """On the module, or on a file of it. The accuracy is None if it has no such file."""
        budget, images = SIZES[self.setup.size].budget, self.networks.images
        x, y = images.test

        def attack() -> Cell:
            model: nn.Module | Path | None = self.model
            if format_ and (model := export(self.model, x, format_, self.folder)) is None:
                return {"accuracy": None}
            # A trace keeps no names.
            unnamed = format_ == "torchscript" and as_output(self.model(x)).margin is not None
            result = bench.evaluate(
                model,
                x,
                y,
                margin="1" if unnamed else None,
                attack="worst-case",
                threat="white-box",
                norm="linf",
                eps=images.eps,
                budget=budget,
                seed=self.setup.seed,
                device="cpu",
                out=self.folder / (format_ or "run"),
                overwrite=True,
            )
            if result.failed:
                raise bench.BenchError(f"A cell of {result.folder} failed; its table.md says why.")
            headline = result.summary.set_index("attack").loc["worst-case"]
            return {
                "accuracy": float(headline["accuracy"]),
                "passes": int(headline["forward"] + headline["backward"]),
                "diagnostics": [diagnostic.code for diagnostic in result.diagnostics],
            }

        files = inspect.getfile(bench), inspect.getfile(self.setup.attack("worst-case").run)
        code = [path.read_bytes() for f in files for path in sorted(Path(f).parent.rglob("*.py"))]
        return self._cached(format_ or "ours", [budget, *code, *_code(export)], attack)

    def _judge(self, found: Tensor) -> Cell:
        images = self.networks.images
        if not bench.Ball.of("linf", images.eps).contains(found, images.test[0]).all():
            raise bench.BenchError(f"An attack on {self.exhibit.name} left the ball.")
        return {"accuracy": 100 * accuracy_left(self.model, *images.test, found, self.draws)}

    def _cached(self, column: str, depends_on: list[Any], attack: Callable[[], Cell]) -> Cell:
        def timed() -> Cell:
            start = time.process_time()
            return attack() | {"seconds": round(time.process_time() - start, 1)}

        self._seed()
        images, (x, y) = self.networks.images, self.networks.images.test
        with torch.no_grad():  # its outputs identify a defence, so others in its file may change
            outputs = [t for t in as_output(self.model(x)) if t is not None]
        identity = [*outputs, y, images.eps, self.setup.seed, self.draws, *depends_on]
        return self.setup.cached(f"{images.name}/{self.exhibit.name}/{column}", identity, timed)

    def _seed(self) -> None:
        """So that a figure does not depend on which others were computed before it."""
        random.seed(self.setup.seed)
        torch.manual_seed(self.setup.seed)


COLUMNS: dict[str, Callable[[Measurement], Cell]] = {
    "autoattack": Measurement.autoattack,
    "written": Measurement.expert_attack,
    "ours": Measurement.ours,
    **{format_: partial(Measurement.ours, format_=format_) for format_ in FORMATS},
}


def _code(*functions: Callable[..., Any]) -> list[bytes]:
    return [Path(inspect.getfile(function)).read_bytes() for function in functions]
