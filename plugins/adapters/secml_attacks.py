"""The attacks that secml-torch implements itself, as `secml:NAME`."""

from functools import partial
from typing import Any

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

import bench

from .libraries import advice_unless_installed, choices, installed_version, needs_variant, spelled
from .target_module import TargetModule, proposals

_DISTRIBUTION = "secml-torch"


class StepParams(bench.Params):
    num_steps: PositiveInt | None = None
    """The budget's steps unless set."""


class PgdParams(StepParams):
    step_size: PositiveFloat | None = None
    """ε/4 unless set."""
    random_start: bool = False


class FmnParams(StepParams):
    step_size: PositiveFloat = 1.0
    """The first step's length in L2."""
    gamma: float = Field(0.05, gt=0, lt=1)
    """The share by which the radius changes in a step."""


class DdnParams(StepParams):
    eps_init: PositiveFloat | None = None
    """The first radius. ε unless set."""
    gamma: float = Field(0.05, gt=0, lt=1)
    """The share by which the radius changes in a step."""


_PARAMS: dict[str, type[bench.Params]] = {"PGD": PgdParams, "FMN": FmnParams, "DDN": DdnParams}
_WRAPPED = ("FGSM", "CW", "DeepFool", "HopSkipJump", "BoundaryAttack", "VAT")


def family() -> bench.Attack:
    return bench.Attack(
        name="secml",
        summary=f"secml-torch's attacks: {', '.join(_PARAMS)}.",
        missing=advice_unless_installed(_DISTRIBUTION),
        run=needs_variant,
        variant=_variant,
        in_all=False,
    )


def _variant(typed: str) -> bench.Attack:
    name = spelled(typed, "secml-torch attack", _PARAMS, _WRAPPED)
    if name not in _PARAMS:
        raise bench.BenchError(
            f"secml-torch's {name} only wraps another library's, and the adapter runs its native "
            f"attacks. {choices(_PARAMS)}"
        )
    return bench.Attack(
        name=f"secml:{name}",
        version=installed_version(_DISTRIBUTION),
        summary=f"secml-torch's native {name}.",
        params=_PARAMS[name],
        run=partial(_run, name),
        norms=("l2",) if name == "DDN" else ("l1", "l2", "linf"),
        supports=("bounds",),
        single_label=True,
        pools=True,
        in_all=False,
    )


def _run(name: str, problem: bench.Problem) -> Tensor:
    return proposals(problem, partial(_craft, name), minimal=name != "PGD")


def _craft(name: str, problem: bench.Problem, _seed: int) -> Tensor:
    from secmlt.models.pytorch.base_pytorch_nn import BasePyTorchClassifier

    samples = TensorDataset(problem.x.cpu(), problem.labels.true_class(problem.y).cpu())
    loader = DataLoader(samples, batch_size=len(samples))
    found = _attack(name, problem)(BasePyTorchClassifier(TargetModule(problem)), loader)
    return torch.cat([x for x, _ in found])


def _attack(name: str, problem: bench.Problem) -> Any:
    from secmlt.adv.evasion.ddn import DDN
    from secmlt.adv.evasion.fmn import FMN
    from secmlt.adv.evasion.pgd import PGD

    norm, eps = problem.ball.norm, problem.ball.eps
    recipes: dict[str, tuple[Any, dict[str, Any]]] = {
        "PGD": (PGD, {"perturbation_model": norm, "epsilon": eps, "step_size": eps / 4}),
        "FMN": (FMN, {"perturbation_model": norm}),
        "DDN": (DDN, {"eps_init": eps}),
    }
    create, derived = recipes[name]
    options = {"num_steps": problem.budget.steps, **derived}
    attack = create(backend="native", **options | problem.params.model_dump(exclude_none=True))
    if name == "DDN":  # its constructor puts the default back
        attack.gamma = problem.params.gamma
    return attack
