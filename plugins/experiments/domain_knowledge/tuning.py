"""Table 2: λ by 3-fold cross-validation."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import torch

import bench

from ..output import markdown
from .protocol import (
    constrained_models,
    data_settings,
    for_each_task,
    inputs_of,
    logits_of,
    published,
    spread,
)

FOLDS = 3
CANDIDATES = {"small": (0.01, 0.1, 1, 10), "paper": (0.01, 0.1, 1, 3, 5, 8, 10, 100)}


def folds(train: bench.Split, seed: int) -> Iterator[tuple[bench.Split, bench.Split]]:
    """The samples to train on, and those held out."""
    shuffled, fold = train.shuffled(seed), torch.arange(len(train)) % FOLDS
    return ((shuffled[fold != held], shuffled[fold == held]) for held in range(FOLDS))


def run(task: str, setup: bench.ExperimentSetup) -> str:
    import pandas as pd

    dataset = setup.dataset(task, **data_settings(task, setup.size))
    assert dataset.train is not None
    splits, lines = list(enumerate(folds(dataset.train, setup.seed))), []
    for model, weight in product(constrained_models(dataset), CANDIDATES[setup.size]):
        for fold, (train, held) in splits:
            params = {model: {"constraint_weight": weight}}
            network = setup.trained(model, replace(dataset, train=train), params=params)
            f1 = 100 * bench.macro_f1(logits_of(network, inputs_of(held), setup.device), held.y)
            lines.append({"model": model, "weight": weight, "fold": fold, "f1": f1})
    runs = pd.DataFrame(lines)
    runs.to_csv(setup.out / "runs.csv", index=False)
    table = []
    for name, own in runs.groupby("model", sort=False):
        by_weight = own.groupby("weight")["f1"]
        table.append(
            {"model": name, "chosen λ": f"{by_weight.mean().idxmax():g}"}
            | {"published λ": str(published(task)["lambda"].get(str(name), "–"))}
            | {f"λ = {weight:g}": spread(scores) for weight, scores in by_weight}
        )
    return (
        f"{markdown(pd.DataFrame(table))}\n\n"
        f"Macro-F1 (%) on the held-out fold, mean ± deviation over {FOLDS} folds of the "
        f"{len(dataset.train)} training samples. Training sees the task's share of labels, and the "
        "held-out fold is scored on all of its own. Test data is not used. To run with a chosen "
        "λ, give `--set MODEL.constraint_weight=λ`."
    )


EXPERIMENT = for_each_task("lambda", "λ by cross-validation", "Table 2: λ by cross-validation", run)
