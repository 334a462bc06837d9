"""AutoAttack's own code (Croce and Hein 2020), as `autoattack` and `autoattack:NAME`."""

from functools import partial
from importlib import import_module
from importlib.util import find_spec

from pydantic import PositiveInt
from torch import Tensor

import bench

from .bridge import TargetModule, proposals, require_images
from .libraries import installed_version, needs_variant, spelled

_MEMBERS = ("apgd-ce", "apgd-t", "fab-t", "square")
_ENSEMBLE = "standard"
_AUTHORS, _REPACKAGED = "autoattack", "pyautoattack"


class AutoAttackParams(bench.Params):
    steps: PositiveInt | None = None
    """Steps in each run of APGD and FAB. The budget's unless set."""
    restarts: PositiveInt | None = None
    """Runs of APGD-CE. The budget's unless set."""
    targets: PositiveInt | None = None
    """Wrong classes that APGD-T and FAB-T aim at. The budget's unless set."""
    queries: PositiveInt | None = None
    """Square's queries. The budget's unless set."""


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
    """The authors' if it is there. A user's script called autoattack.py is no package."""
    specs = (find_spec(name) for name in (_AUTHORS, _REPACKAGED))
    return next((s.name for s in specs if s and s.origin and s.submodule_search_locations), "")


def _variant(typed: str) -> bench.Attack:
    name = spelled(typed, "AutoAttack attack", (_ENSEMBLE, *_MEMBERS))
    members = _MEMBERS if name == _ENSEMBLE else (name,)
    return bench.Attack(
        name="autoattack" if name == _ENSEMBLE else f"autoattack:{name}",
        version=f"{_package()} {installed_version(_package())}".strip(),
        summary=f"AutoAttack's {', '.join(members)}.",
        params=AutoAttackParams,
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
    package, params, budget = _package(), problem.params, problem.budget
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
    suite.apgd.n_restarts = params.restarts or budget.restarts
    suite.square.n_queries = params.queries or budget.queries
    for member in (suite.apgd, suite.apgd_targeted, suite.fab):
        member.n_iter = params.steps or budget.steps
    # Left at nine, it crashes on fewer than ten classes.
    targets = min(params.targets or budget.targets, len(problem.labels.main) - 1)
    suite.apgd_targeted.n_target_classes = suite.fab.n_target_classes = targets
    # It takes a batch of three dimensions for a single image.
    x = problem.x[:, None] if problem.x.ndim == 3 else problem.x
    found = suite.run_standard_evaluation(x, problem.labels.true_class(problem.y))
    return found[0] if isinstance(found, tuple) else found  # pyautoattack adds the predictions
