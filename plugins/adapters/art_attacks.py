"""ART's evasion attacks, as `art:NAME`."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import bench

from .art_classes import DISTRIBUTION, art_module, construct, offered_name, params_of
from .libraries import advice_unless_installed, installed_version, needs_variant
from .target_module import TargetModule, proposals, require_images


@dataclass(frozen=True, kw_only=True)
class _Recipe:
    norms: tuple[str, ...] = ("l1", "l2", "linf")
    gradients: bool = True
    minimal: bool = False
    """Whether it seeks the nearest example, and knows nothing of ε."""
    step: float = 0.25
    """Its step size, in units of ε."""
    queries_per_iteration: int = 0
    """About what one iteration costs, if the budget's queries bound it rather than its steps."""
    probabilities: bool = False
    """Whether it expects them in place of logits."""
    images: bool = False
    needs_start: bool = False
    """Whether it walks in from a wrong input, which ART would draw from an unseeded generator."""


_RECIPES = {
    "FastGradientMethod": _Recipe(),
    "BasicIterativeMethod": _Recipe(norms=("linf",)),
    "MomentumIterativeMethod": _Recipe(),
    "ProjectedGradientDescent": _Recipe(),
    "AutoProjectedGradientDescent": _Recipe(step=2),
    "AutoConjugateGradient": _Recipe(step=2),
    "SquareAttack": _Recipe(
        norms=("l2", "linf"), gradients=False, queries_per_iteration=1, images=True
    ),
    "CarliniL2Method": _Recipe(norms=("l2",), minimal=True),
    "CarliniLInfMethod": _Recipe(norms=("linf",), minimal=True),
    "DeepFool": _Recipe(norms=("l2",), minimal=True),
    "NewtonFool": _Recipe(norms=("l2",), minimal=True, probabilities=True),
    "HopSkipJump": _Recipe(
        norms=("l2", "linf"),
        gradients=False,
        minimal=True,
        queries_per_iteration=100,
        needs_start=True,
    ),
    "BoundaryAttack": _Recipe(
        norms=("l2",), gradients=False, minimal=True, queries_per_iteration=40, needs_start=True
    ),
}
_RULE = "the adapter covers only the following untargeted attacks"
# The threat model and the host decide these.
_FIXED = ("norm", "eps", "random_eps", "targeted", "batch_size", "verbose", "summary_writer")
_DERIVED = (
    *("eps_step", "max_iter", "max_eval", "num_random_init", "nb_random_init"),
    *("nb_grads", "epsilon", "initial_const"),
)
_START_HALVINGS = 6


def family() -> bench.Attack:
    return bench.Attack(
        name="art",
        summary=f"ART's evasion attacks: {', '.join(_RECIPES)}.",
        missing=advice_unless_installed(DISTRIBUTION),
        run=needs_variant,
        variant=_variant,
        in_all=False,
    )


def _variant(typed: str) -> bench.Attack:
    name = offered_name(typed, "attacks.evasion", "attack", _RECIPES, _RULE)
    recipe = _RECIPES[name]
    return bench.Attack(
        name=f"art:{name}",
        version=installed_version(DISTRIBUTION),
        summary=f"ART's {name}, whose documentation explains the parameters.",
        params=params_of(_class(name), _FIXED, _DERIVED),
        run=partial(_run, name),
        norms=recipe.norms,
        supports=("bounds",),
        gradients=recipe.gradients,
        single_label=True,
        pools=True,
        in_all=False,
    )


def _class(name: str) -> type:
    return getattr(art_module("attacks.evasion"), name)


def _run(name: str, problem: bench.Problem) -> Tensor:
    if _RECIPES[name].images:
        require_images(problem, f"ART's {name}")
    if name == "FastGradientMethod" and problem.params.eps_step and not problem.params.minimal:
        raise bench.BenchError(
            f"ART's {name} takes one step of ε. Leave out eps_step, or set minimal=true"
        )
    return proposals(problem, partial(_craft, name), minimal=_RECIPES[name].minimal)


def _craft(name: str, problem: bench.Problem, _seed: int) -> Tensor:
    recipe, classes = _RECIPES[name], len(problem.labels.main)
    estimator = _estimator(problem, recipe)
    attack = construct(
        _class(name), estimator, wanted=_art_options(name, problem), params=problem.params
    )
    y = torch.eye(classes)[problem.labels.true_class(problem.y).cpu()].numpy()
    start = {"x_adv_init": _adversarial_start(problem).cpu().numpy()} if recipe.needs_start else {}
    return torch.from_numpy(attack.generate(problem.x.cpu().numpy().copy(), y, **start))


def _estimator(problem: bench.Problem, recipe: _Recipe) -> Any:
    model = TargetModule(problem)
    return art_module("estimators.classification").PyTorchClassifier(
        nn.Sequential(model, nn.Softmax(1)) if recipe.probabilities else model,
        # A mean would shrink each sample's gradient with the size of the batch.
        loss=nn.CrossEntropyLoss(reduction="sum"),
        input_shape=tuple(problem.x.shape[1:]),
        nb_classes=len(problem.labels.main),
        clip_values=(0.0, 1.0),
        device_type="cpu",
    )


def _art_options(name: str, problem: bench.Problem) -> dict[str, Any]:
    """The threat and the budget as ART's options. Each attack takes those that it has."""
    recipe, ball, budget = _RECIPES[name], problem.ball, problem.budget
    cost = recipe.queries_per_iteration
    wanted = {
        "norm": {"l1": 1, "l2": 2, "linf": math.inf}[ball.norm],
        "eps": float(ball.eps),
        "eps_step": float(recipe.step * ball.eps),
        "max_iter": math.ceil(budget.queries / cost) if cost else budget.steps,
        "max_eval": 100,
        "num_random_init": 0 if name == "FastGradientMethod" else budget.restarts,
        "nb_random_init": budget.restarts,
        "nb_restarts": 1,
        "nb_grads": budget.targets + 1,
        "targeted": False,
        "batch_size": len(problem.x),
        "verbose": False,
    }
    if name == "DeepFool":
        wanted["epsilon"] = 0.02  # the paper's overshoot; ART's 1e-6 stops on the boundary
    if name.startswith("Carlini"):
        wanted["initial_const"] = 1.0  # from ART's, most of the search goes on finding the scale
    return wanted


def _adversarial_start(problem: bench.Problem) -> Tensor:
    """For each sample, misclassified noise bisected towards the boundary, or else the clean input.

    `init_size` is the number of draws, as it is for ART's own start.
    """

    def wrong(x: Tensor, indices: Tensor) -> Tensor:
        return problem.labels.wrongness(problem.target(x, indices).scores, problem.y[indices]) > 0

    far, near = problem.x.clone(), problem.x.clone()
    indices = every = torch.arange(len(far), device=far.device)
    for _ in range(problem.params.init_size):
        noise = problem.random.subset(indices).uniform(*far.shape[1:])
        found = wrong(noise, indices)
        far[indices[found]] = noise[found]
        if len(indices := indices[~found]) == 0:
            break
    for _ in range(_START_HALVINGS):
        middle = (far + near) / 2
        found = wrong(middle, every)
        far[found], near[~found] = middle[found], middle[~found]
    return far
