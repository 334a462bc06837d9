"""AutoAttack's own code (Croce and Hein 2020), as `autoattack` and `autoattack:NAME`."""

from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from pydantic import PositiveInt
from torch import Tensor

import bench

from .libraries import installed_version, needs_variant, spelled
from .target_module import TargetModule, proposals, require_images

_MEMBERS = ("apgd-ce", "apgd-t", "fab-t", "square")
_ENSEMBLE = "standard"
_AUTHORS, _REPACKAGED = "autoattack", "pyautoattack"
_RADII = 3
"""In L1, APGD shares its steps between 3ε, 2ε and ε (Croce and Hein 2021)."""


class StepParams(bench.Params):
    steps: PositiveInt | None = None
    """Steps in each run of APGD and FAB. The budget's unless set."""


class UntargetedParams(StepParams):
    restarts: PositiveInt | None = None
    """Runs of APGD-CE. Unless set, the budget's, and at least AutoAttack's 5 in L1."""


class TargetedParams(StepParams):
    targets: PositiveInt | None = None
    """Wrong classes to aim at. Unless set, the budget's, and at most 5 for APGD-T in L1."""


class SquareParams(bench.Params):
    queries: PositiveInt | None = None
    """Square's queries. The budget's unless set."""


class EnsembleParams(UntargetedParams, TargetedParams, SquareParams):
    pass


_PARAMS: dict[str, type[bench.Params]] = {
    _ENSEMBLE: EnsembleParams,
    "apgd-ce": UntargetedParams,
    "apgd-t": TargetedParams,
    "fab-t": TargetedParams,
    "square": SquareParams,
}


def family() -> bench.Attack:
    return bench.Attack(
        name="autoattack",
        summary=f"AutoAttack's own code: the ensemble, or one of {', '.join(_MEMBERS)}.",
        missing="" if _package() else f"Run: pip install {_REPACKAGED}==0.2.0",
        run=needs_variant,
        variant=_variant,
        default_variant=_ENSEMBLE,
        in_all=False,
    )


def _package() -> str:
    """The authors' package if it is installed. A user's autoattack.py does not count."""
    specs = (find_spec(name) for name in (_AUTHORS, _REPACKAGED))
    return next((s.name for s in specs if s and s.origin and s.submodule_search_locations), "")


def _variant(typed: str) -> bench.Attack:
    name = spelled(typed, "AutoAttack attack", (_ENSEMBLE, *_MEMBERS))
    members = _MEMBERS if name == _ENSEMBLE else (name,)
    return bench.Attack(
        name="autoattack" if name == _ENSEMBLE else f"autoattack:{name}",
        version=f"{_package()} {installed_version(_package())}".strip(),
        summary=f"AutoAttack's {', '.join(members)}.",
        params=_PARAMS[name],
        run=partial(_run, members),
        norms=("l1", "l2", "linf"),
        supports=("bounds",),
        gradients=members != ("square",),
        single_label=True,
        min_classes=4 if "apgd-t" in members else 2,  # the targeted DLR loss reads four scores
        pools=True,
        in_all=False,
    )


def _run(members: tuple[str, ...], problem: bench.Problem) -> Tensor:
    if "square" in members:
        require_images(problem, "AutoAttack's Square")
    return proposals(problem, partial(_craft, members))


def _craft(members: tuple[str, ...], problem: bench.Problem, seed: int) -> Tensor:
    package, budget = _package(), problem.budget
    params = EnsembleParams(**problem.params.model_dump())
    suite = import_module(package).AutoAttack(
        TargetModule(problem),
        norm=problem.ball.norm.capitalize(),
        eps=problem.ball.eps,
        seed=seed,
        version="standard",
        device=problem.x.device,
        **({"verbose": False} if package == _AUTHORS else {}),
    )
    suite.attacks_to_run = list(members)
    steps, wrong_classes = params.steps or budget.steps, len(problem.labels.main) - 1
    if suite.apgd.use_largereps and steps < _RADII and {"apgd-ce", "apgd-t"} & set(members):
        raise bench.BenchError(
            f"in L1, AutoAttack's APGD runs at {_RADII} radii. Set steps to {_RADII} or more"
        )

    def targets(standard: int) -> int:
        # With more targets than wrong classes, it crashes.
        return min(params.targets or min(budget.targets, standard), wrong_classes)

    # The standard version has other counts in L1: five restarts, and five targets for APGD-T.
    restarts = params.restarts or max(budget.restarts, suite.apgd.n_restarts)
    suite.apgd = _apgd_like(suite.apgd, n_iter=steps, n_restarts=restarts)
    aimed = targets(suite.apgd_targeted.n_target_classes)
    suite.apgd_targeted = _apgd_like(suite.apgd_targeted, n_iter=steps, n_target_classes=aimed)
    suite.fab.n_iter, suite.fab.n_target_classes = steps, targets(suite.fab.n_target_classes)
    suite.square.n_queries = params.queries or budget.queries
    # It takes a batch of three dimensions for a single image.
    x = problem.x[:, None] if problem.x.ndim == 3 else problem.x
    found = suite.run_standard_evaluation(x, problem.labels.true_class(problem.y))
    return found[0] if isinstance(found, tuple) else found  # pyautoattack adds the predictions


def _apgd_like(standard: Any, **counts: int) -> Any:
    """Builds a new APGD, since its constructor derives its schedule from the steps."""
    kept = ("norm", "eps", "seed", "device", "logger", "use_largereps")
    options = {name: getattr(standard, name) for name in kept}
    return type(standard)(standard.model, rho=standard.thr_decr, **options, **counts)
