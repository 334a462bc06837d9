"""The three attacks on one defence. Each result is kept until what it depends on changes."""

import hashlib
import inspect
import json
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import bench

from .exhibit import Exhibit
from .expert_attack import written_attack, written_attack_on_draws
from .judging import DRAWS, accuracy_left, as_output, shares
from .networks import Networks
from .reference import Effort, autoattack, passes_gradient

COLUMNS = ("autoattack", "written", "ours")
Cell = dict[str, Any]


@dataclass(frozen=True)
class Size:
    autoattack: Effort
    written_steps: int
    budget: str
    """Of bench's own attack."""


SIZES = {
    "small": Size(Effort(steps=25, targets=3, queries=500, draws=5), 50, "standard"),
    "paper": Size(Effort(steps=100, targets=9, queries=5000, draws=20), 200, "standard"),
}


@dataclass(frozen=True)
class Row:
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
            return self._judged(found) | {"square_only": not passes_gradient(self.model, x)}

        return self._kept("autoattack", [effort, *_code(autoattack, shares)], attack)

    def written(self) -> Cell:
        steps, images = SIZES[self.setup.size].written_steps, self.networks.images
        search = written_attack_on_draws if self.exhibit.randomised else written_attack

        def attack() -> Cell:
            stand_ins = self.exhibit.stand_ins(self.model)
            return self._judged(search(self.model, stand_ins, *images.test, images.eps, steps))

        return self._kept(
            "written", [steps, *_code(search, shares, self.exhibit.stand_ins)], attack
        )

    def ours(self) -> Cell:
        budget, images = SIZES[self.setup.size].budget, self.networks.images

        def attack() -> Cell:
            result = bench.evaluate(
                self.model, *images.test, attack="worst-case", threat="white-box", norm="linf",
                eps=images.eps, budget=budget, seed=self.setup.seed, device="cpu",
                out=self.folder / "run", overwrite=True,
            )  # fmt: skip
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
        return self._kept("ours", [budget, *code], attack)

    def _judged(self, found: Tensor) -> Cell:
        images = self.networks.images
        if not bench.Ball.of("linf", images.eps).contains(found, images.test[0]).all():
            raise bench.BenchError(f"An attack on {self.exhibit.name} left the ball.")
        return {"accuracy": 100 * accuracy_left(self.model, *images.test, found, self.draws)}

    def _kept(self, column: str, depends_on: list[Any], compute: Callable[[], Cell]) -> Cell:
        images, path = self.networks.images, self.folder / f"{column}.json"
        self._seed()
        with torch.no_grad():  # a defence is known by its answers, so its neighbours may change
            answers = [t.tolist() for t in as_output(self.model(images.test[0])) if t is not None]
        identity = [answers, images.test[1].tolist(), images.eps, self.setup.seed, self.draws]
        key = hashlib.sha256(repr(identity + depends_on).encode()).hexdigest()
        if path.exists() and (cell := json.loads(path.read_text()))["key"] == key:
            return cell
        start = time.process_time()
        cell = compute() | {"seconds": round(time.process_time() - start, 1), "key": key}
        self.folder.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".part").write_text(json.dumps(cell))
        path.with_suffix(".part").replace(path)
        return cell

    def _seed(self) -> None:
        """So that a figure does not depend on which others were computed before it."""
        random.seed(self.setup.seed)
        torch.manual_seed(self.setup.seed)


def _code(*functions: Callable[..., Any]) -> list[bytes]:
    return [Path(inspect.getfile(function)).read_bytes() for function in functions]
