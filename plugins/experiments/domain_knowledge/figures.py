"""Figures 3 to 6, 9 and 10: runs over several radii, which keep their examples."""

from dataclasses import dataclass

import bench

from .protocol import at_budget, constrained_models, data_settings, for_each_task, radius
from .time_estimate import Cost

RADII = (0.5, 1.0, 1.5, 2.0)
"""Multiples of the task's ε. The report draws losses and examples at the second."""


@dataclass(frozen=True)
class Size:
    every_model: bool
    seeds: int
    samples: int
    budget: str


SIZES = {
    "small": Size(every_model=False, seeds=1, samples=100, budget="quick"),
    "paper": Size(every_model=True, seeds=5, samples=1000, budget="paper"),
}


def run(task: str, setup: bench.ExperimentSetup) -> str:
    size, data = SIZES[setup.size], data_settings(task, setup.size)
    dataset = setup.dataset(task, **data)
    models, eps = _models(dataset, size), radius(task, setup.size, dataset)
    results = [
        setup.run(
            f"radii-{repeat}" if repeat else "radii",
            task=task,
            model=models,
            defense="kb-reject",
            attack="mka,apgd-ce,adaptive",
            keep_adversarial=repeat == 0,
            eps=[multiple * eps for multiple in RADII],
            seed=setup.seed + repeat,
            samples=size.samples,
            budget=size.budget,
            **data,
        )
        for repeat in range(size.seeds)
    ]
    setup.report(results)
    caption = (
        f"{results[0].summary['samples'].iloc[0]:,} test samples, {at_budget(size.budget)} "
        f"The losses and examples are at ε = {eps:g} in L2. `report.html` has each caption."
    )
    if size.seeds > 1:
        caption += (
            f" Figures named `mean` or `comparison` show {size.seeds} seeds, and the rest "
            "the first."
        )
    figures = sorted((setup.out / "figures").glob("*.png"))
    images = (f"`{file.stem}`\n\n![{file.stem}](figures/{file.name})" for file in figures)
    return "\n\n".join([caption, " ".join(dataset.notes), *images])


def seconds(task: str, setup: bench.ExperimentSetup) -> float:
    size, cost = SIZES[setup.size], Cost.of(task, setup)
    models = _models(cost.dataset, size)
    attacks = 2 * len(models) * len(RADII) * cost.attacks(size.samples, size.budget)
    return size.seeds * (cost.training(models, with_surrogates=True) + attacks)


def _models(dataset: bench.Dataset, size: Size) -> tuple[str, ...]:
    constrained = constrained_models(dataset)[0]
    return dataset.models if size.every_model else (constrained.removesuffix("+c"), constrained)


EXPERIMENT = for_each_task("figures", "The paper's figures", "Figs. 3 to 6, 9 and 10", run, seconds)
