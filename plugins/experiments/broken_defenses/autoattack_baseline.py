"""AutoAttack's own code (Croce and Hein 2020), as a user who follows its guide would run it."""

from dataclasses import dataclass
from importlib.util import find_spec

from torch import Tensor, nn

import bench

from .judging import as_output


@dataclass(frozen=True, kw_only=True)
class Effort:
    steps: int
    targets: int
    queries: int
    draws: int
    """For each step on a randomised defence."""


class _Scores(nn.Module):
    """AutoAttack knows nothing of rejection."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return as_output(self.model(x)).scores


def require_autoattack() -> None:
    if find_spec("pyautoattack") is None:
        raise bench.BenchError(
            "The AutoAttack column needs its library. Run: pip install pyautoattack==0.2.0, or "
            "leave the column out with broken-defenses:written,ours."
        )


def passes_gradient(model: nn.Module, x: Tensor) -> bool:
    """Without one, even of zeros, every member but Square raises an exception."""
    return _Scores(model)(x.clone().requires_grad_()).requires_grad


def autoattack(
    model: nn.Module, x: Tensor, y: Tensor, eps: float, effort: Effort, randomised: bool, seed: int
) -> Tensor:
    from pyautoattack import AutoAttack

    gradient = passes_gradient(model, x)
    version = "rand" if randomised and gradient else "standard"
    suite = AutoAttack(_Scores(model), norm="Linf", eps=eps, seed=seed, version=version)
    if not gradient:
        suite.attacks_to_run = ["square"]
    if version == "rand":
        suite.apgd.eot_iter = effort.draws
    suite.apgd.n_iter = suite.apgd_targeted.n_iter = suite.fab.n_iter = effort.steps
    suite.apgd_targeted.n_target_classes = suite.fab.n_target_classes = effort.targets
    suite.square.n_queries = effort.queries
    found, _ = suite.run_standard_evaluation(x, y)
    return found.detach()
