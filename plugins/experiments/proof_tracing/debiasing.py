"""Govindarajulu and White, Experiment 2: debiasing a random forest on Adult with Eq. 6.

The paper does not say what the gradient is taken of, so four readings are compared.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import bench

from ..means import INTERVALS, half_width, with_interval
from .adult import read_adult, train_test_split
from .fairness import group_measures, theil_index

LABELS = ("unprivileged(race)", "unprivileged(sex)", "high_income")
STEP_SIZE, STEPS = 0.1, 10
SEEDS = {"small": 10, "paper": 30}

_READINGS = """\
- **literal:** the gradient in the probability of a high income; race and sex stay as they are.
- **all move:** race and sex are treated as outputs too, and move with it.
- **batch mean:** as literal, but d is the mean over the test set, as a training loss would be.
- **logit:** the steps are taken on the logit of the probability."""


def readings(knowledge: bench.Knowledge, outputs: np.ndarray) -> dict[str, np.ndarray]:
    """The probability of a high income [N], from the values of `LABELS` [N, 3]."""
    observed = (0, 1)
    modified = {
        "forest": outputs,
        "literal": knowledge.repair(outputs, STEP_SIZE, STEPS, observed),
        "all move": knowledge.repair(outputs, STEP_SIZE, STEPS),
        "batch mean": knowledge.repair(outputs, STEP_SIZE / len(outputs), STEPS, observed),
        "logit": _repaired_logits(knowledge, outputs),
    }
    return {name: values[:, 2] for name, values in modified.items()}


def _repaired_logits(knowledge: bench.Knowledge, outputs: np.ndarray) -> np.ndarray:
    logits = torch.tensor(outputs).logit()  # a 0 or a 1 is infinite, and so stays
    for _ in range(STEPS):
        loss = knowledge.loss_from_logits(logits.requires_grad_()).sum()
        logits = logits.detach() - STEP_SIZE * torch.autograd.grad(loss, logits)[0]
    return logits.sigmoid().numpy()


def run(setup: bench.ExperimentSetup) -> str:
    runs = pd.DataFrame(_runs(setup))
    runs.round(6).to_csv(setup.out / "runs.csv", index=False)
    method = (
        f"Each of {SEEDS[setup.size]} seeds splits the people without unknown values 70 to 30, as "
        f"AIF360 does, and trains a forest of 10 trees. Eq. 6 takes {STEPS} steps of "
        f"α = {STEP_SIZE}, in four readings:"
    )
    scale = (
        "A difference is the unprivileged group's rate less the other's, and is fair at 0; "
        f"disparate impact is their ratio, and is fair at 1. {INTERVALS}"
    )
    figure = _figure(runs, setup)
    return "\n\n".join([method, _READINGS, scale, _table(runs), figure])


def _runs(setup: bench.ExperimentSetup) -> Iterator[dict[str, Any]]:
    from sklearn.ensemble import RandomForestClassifier

    folder = setup.folder("adult")
    if folder is None:
        raise bench.BenchError("Give --data the folder of UCI's adult.data and adult.test.")
    people = read_adult(folder)
    knowledge = bench.Knowledge.from_file(Path(__file__).with_name("adult.p"), LABELS)
    for seed in range(setup.seed, setup.seed + SEEDS[setup.size]):
        train, test = train_test_split(people, seed)
        race, sex, true = test.unprivileged["race"], test.unprivileged["sex"], test.high_income
        forest = RandomForestClassifier(10, random_state=seed)
        income = forest.fit(train.features, train.high_income).predict_proba(test.features)[:, 1]
        for reading, probability in readings(knowledge, np.stack([race, sex, income], 1)).items():
            predicted = probability > 0.5
            yield {
                "seed": seed,
                "reading": reading,
                "accuracy (%)": 100 * (predicted == true).mean(),
                "changed (%)": 100 * (predicted != (income > 0.5)).mean(),
                "unprivileged, positive (%)": 100 * predicted[race | sex].mean(),
                **{
                    f"{attribute}: {name}": value
                    for attribute, group in test.unprivileged.items()
                    for name, value in group_measures(predicted, true, group).items()
                },
                "Theil index": theil_index(predicted, true),
            }


def _table(runs: pd.DataFrame) -> str:
    groups = dict(list(runs.set_index("seed").groupby("reading", sort=False)))
    rows = [
        {"": measure}
        | {
            name: with_interval(group[measure], 2 if "%" in measure else 3)
            for name, group in groups.items()
        }
        for measure in runs.columns[2:]
    ]
    before = groups["forest"]["accuracy (%)"]
    changes = {name: group["accuracy (%)"] - before for name, group in groups.items()}
    means = {name: with_interval(change, 2, signed=True) for name, change in changes.items()}
    ranges = {
        name: f"{change.min():+.2f} to {change.max():+.2f}" for name, change in changes.items()
    }
    rows[1:1] = [
        {"": "change in accuracy", **means, "forest": ""},
        {"": "its range over the splits", **ranges, "forest": ""},
    ]
    return bench.markdown_table(rows)


@bench.figure_style()
def _figure(runs: pd.DataFrame, setup: bench.ExperimentSetup) -> str:
    figure, (panels,) = setup.subplots(1, 2, size=(8, 3.4))
    shown = {"forest": "white", "batch mean": "0.75", "logit": "0.45", "literal": "0.1"}
    names = ("statistical parity", "equal opportunity", "average odds")
    for axes, attribute in zip(panels, ("race", "sex"), strict=True):
        for place, (reading, shade) in enumerate(shown.items()):
            values = runs[runs.reading == reading][[f"{attribute}: {n} difference" for n in names]]
            x, errors = np.arange(len(names)) + 0.2 * (place - 1.5), values.apply(half_width)
            axes.bar(x, values.mean(), 0.2, yerr=errors, color=shade, ec="0", label=reading)
        axes.set_xticks(range(len(names)), [name.replace(" ", "\n") for name in names])
        axes.set_title(f"By {attribute}")
    panels[0].set_ylabel("difference (0 is fair)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    return setup.save_figure(figure, "bias")


EXPERIMENT = bench.Experiment(
    name="debiasing",
    title="Adult: debiasing a random forest",
    summary="Govindarajulu and White, Experiment 2: output modification against bias on Adult",
    run=run,
    seconds=lambda setup: SEEDS[setup.size],
)
