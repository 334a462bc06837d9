"""Figures 3 to 6, 9 and 10: one run over several radii, which keeps its examples."""

import bench

from .protocol import constrained_models, data_settings, for_each_task, radius

RADII = (0.5, 1.0, 1.5, 2.0)
"""Multiples of the task's ε."""
SIZES = {
    "small": {"samples": 100, "budget": "quick"},
    "paper": {"samples": 1000, "budget": "paper"},
}


def run(task: str, setup: bench.ExperimentSetup) -> str:
    data = data_settings(task, setup.size)
    dataset = setup.dataset(task, **data)
    constrained = constrained_models(dataset)[0]
    eps = radius(task, setup.size, dataset)
    result = setup.run(
        "radii", task=task, model=[constrained.removesuffix("+c"), constrained],
        defense="kb-reject", attack="mka,apgd-ce,adaptive", keep_adversarial=True,
        eps=[multiple * eps for multiple in RADII], **data, **SIZES[setup.size],
    )  # fmt: skip
    setup.report([result])
    figures = sorted((setup.out / "figures").glob("*.png"))
    return "\n\n".join(f"![{file.stem}](figures/{file.name})" for file in figures)


EXPERIMENT = for_each_task("figures", "The paper's figures", "Figs. 3 to 6, 9 and 10", run)
