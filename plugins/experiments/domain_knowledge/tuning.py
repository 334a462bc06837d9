"""Table 2: λ and the rules' weights by 3-fold cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import pandas as pd
import torch
from torch import Tensor

import bench

from ..means import with_deviation
from .protocol import (
    constrained_models,
    data_settings,
    for_each_task,
    inputs_of,
    logits_of,
    published,
)
from .time_estimate import Cost

FOLDS = 3
CANDIDATES = {"small": (0.01, 0.1, 1, 10), "paper": (0.01, 0.1, 1, 3, 5, 8, 10, 100)}
RULE_WEIGHTS = {"own": None, "all 1": (1,)}
TOLERATED = 5
"""The points of F1 that +CC may give up for a larger λ."""


@dataclass(frozen=True)
class Choice:
    params: dict[str, dict[str, Any]]
    """For each constrained model, and for kb-reject, which takes the first one's rule weights."""
    runs: pd.DataFrame
    findings: str
    seen: tuple[bench.Split, ...]
    """The samples that had a part in it."""


def folds(train: bench.Split, seed: int) -> Iterator[tuple[bench.Split, bench.Split]]:
    """The samples to train on, and those held out."""
    shuffled, fold = train.shuffled(seed), torch.arange(len(train)) % FOLDS
    return ((shuffled[fold != held], shuffled[fold == held]) for held in range(FOLDS))


def choose(task: str, setup: bench.ExperimentSetup) -> Choice:
    """From the training samples of split 0. A value that `--set` gives is the only candidate."""
    dataset = setup.dataset(task, **data_settings(task, setup.size))
    runs = pd.DataFrame(_runs(dataset, setup))
    means = runs.groupby(["model", "rules", "weight"], sort=False)["f1"].mean()
    tuned, params = _tuned_models(dataset, setup.size), {}
    for model in (model for model in dataset.models if model.endswith(("+c", "+cc"))):
        source = model if model in tuned else tuned[0]
        scores = means[source]
        rules, weight = scores.idxmax()
        params[model] = _candidates(source, setup)[rules, weight]
        if model.endswith("+cc"):
            near = scores[scores >= scores.max() - TOLERATED].index
            larger = [other for its_rules, other in near if its_rules == rules and other > weight]
            params[model]["constraint_weight"] = max(larger, default=10 * weight)
    params = {model: own | setup.assigned(model) for model, own in params.items()}
    findings = _findings(runs, params, published(task)["lambda"], len(dataset.train or ()))
    seen = tuple(filter(None, (dataset.train, dataset.val)))
    rejection = {"weights": params[tuned[0]]["rule_weights"]}
    return Choice(params | {"kb-reject": rejection}, runs, findings, seen)


def run(task: str, setup: bench.ExperimentSetup) -> str:
    choice = choose(task, setup)
    choice.runs.to_csv(setup.out / "runs.csv", index=False)
    return choice.findings


def seconds(task: str, setup: bench.ExperimentSetup) -> float:
    cost = Cost.of(task, setup)
    trainings = FOLDS * len(CANDIDATES[setup.size]) * len(RULE_WEIGHTS)
    features = FOLDS * cost.training_samples * cost.forward
    return features + trainings * cost.training(_tuned_models(cost.dataset, setup.size))


def _tuned_models(dataset: bench.Dataset, size: str) -> list[str]:
    """The paper found the same λ for TL+C and FT+C on every task."""
    return constrained_models(dataset)[: 1 if size == "small" else None]


def _candidates(model: str, setup: bench.ExperimentSetup) -> dict[Any, dict[str, Any]]:
    given = setup.assigned(model)
    rules = {"as set": given["rule_weights"]} if "rule_weights" in given else RULE_WEIGHTS
    weights = [given["constraint_weight"]] if "constraint_weight" in given else None
    return {
        (name, weight): {"constraint_weight": weight, "rule_weights": rules[name]}
        for name, weight in product(rules, weights or CANDIDATES[setup.size])
    }


def _runs(dataset: bench.Dataset, setup: bench.ExperimentSetup) -> Iterator[dict[str, Any]]:
    assert dataset.train is not None
    for fold, (train, held) in enumerate(folds(dataset.train, setup.seed)):
        logits = _Logits(held, setup.device)
        for model in _tuned_models(dataset, setup.size):
            for (rules, weight), params in _candidates(model, setup).items():
                network = setup.trained(
                    model, replace(dataset, train=train), params={model: params}
                )
                f1 = 100 * bench.macro_f1(logits(network), held.y)
                yield {"model": model, "rules": rules, "weight": weight, "fold": fold, "f1": f1}


@dataclass
class _Logits:
    """Networks that differ in the last layer alone share the pass through the others."""

    samples: bench.Split
    device: torch.device
    known: tuple[list[Tensor], Tensor] | None = None

    def __call__(self, network: Any) -> Tensor:
        body = list(network[:-1].state_dict().values())
        if not self.known or not all(map(torch.equal, body, self.known[0])):
            self.known = body, logits_of(network[:-1], inputs_of(self.samples), self.device)
        return logits_of(network[-1], [self.known[1]], self.device)


def _findings(
    runs: pd.DataFrame, params: dict[str, dict[str, Any]], paper: dict[str, Any], samples: int
) -> str:
    names = {str(weights): name for name, weights in RULE_WEIGHTS.items()}
    chosen = [
        {
            "model": model,
            "chosen λ": f"{own['constraint_weight']:g}",
            "published λ": str(paper.get(model, "–")),
            "rule weights": names.get(str(own["rule_weights"]), "as set"),
        }
        for model, own in params.items()
    ]
    scores = [
        {"model": model, "rule weights": rules}
        | {f"λ = {weight:g}": with_deviation(f1) for weight, f1 in own.groupby("weight")["f1"]}
        for (model, rules), own in runs.groupby(["model", "rules"], sort=False)
    ]
    return (
        f"{bench.markdown_table(chosen)}\n\n{bench.markdown_table(scores)}\n\n"
        f"Macro-F1 (%) on the held-out fold, mean ± deviation over {FOLDS} folds of the "
        f"{samples:,} training samples of split 0. Training sees the task's share of labels, and "
        "the held-out fold is scored on all of its own. A model without scores takes the first "
        f"one's choice, and +CC its largest λ within {TOLERATED} points of that, or else ten times "
        "its λ. `--set` overrides either."
    )


EXPERIMENT = for_each_task(
    "lambda", "λ by cross-validation", "Table 2: λ by cross-validation", run, seconds
)
