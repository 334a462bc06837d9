"""Govindarajulu and White, Experiment 1: Fashion-MNIST collages with labels missing."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from itertools import product
from typing import NamedTuple

import pandas as pd
import torch
from torch import nn

import bench

from ...models.cnn import CONVOLUTIONS, convolutional_network, scanner
from ...tasks.fashion import ITEMS, collages, fashion_folder, outfit_knowledge
from ...tasks.idx import read_idx
from .missing_labels_report import ABLATION_MISSING, EQUAL, NO_TERM, findings
from .training import accuracies, outputs, train_on_both_terms, training_seconds

_SHAPE = (1, 84, 84)
_BATCH_SIZE = 32


@dataclass(frozen=True)
class Size:
    seeds: int
    ablation_seeds: int
    samples: tuple[int, ...]
    missing: tuple[float, ...]
    factors: tuple[float, ...]
    steps: int
    test_samples: int
    shared_steps: int = 0
    """If not 0, the convolutions are trained once for so many steps, and then stay frozen."""


SIZES = {
    "small": Size(
        seeds=5,
        ablation_seeds=8,
        samples=(300, 3000),
        missing=(0, 0.5, 0.9),
        factors=(0, 0.25, 0.5, 0.75, 1),
        steps=500,
        test_samples=2000,
        shared_steps=2500,
    ),
    "paper": Size(
        seeds=5,
        ablation_seeds=8,
        samples=(1000, 3000, 10_000),
        missing=(0, 0.1, 0.3, 0.5, 0.7, 0.9),
        factors=(0, 0.1, 0.25, 0.5, 0.75, 1),
        steps=5000,
        test_samples=10_000,
    ),
}


@dataclass(frozen=True)
class Condition:
    seed: int
    samples: int
    missing: float
    factor: float
    """c₂, and 1 − c₁."""
    dropped: int = NO_TERM
    """The term that is left out of d."""


class _Data(NamedTuple):
    """Samples, and the part of the network that is trained on them."""

    pool: bench.Split
    test: bench.Split
    new_network: Callable[[], nn.Module]


def run(setup: bench.ExperimentSetup) -> str:
    size, knowledge = SIZES[setup.size], outfit_knowledge().to(setup.device)
    data = _prepare(setup, size, knowledge)
    conditions = _conditions(size, setup.seed, len(knowledge.rules))
    runs = pd.DataFrame(
        _train_and_test(condition, data, knowledge, size.steps)
        for condition in setup.track(conditions, "Training")
    )
    runs.round(4).to_csv(setup.out / "runs.csv", index=False)
    training = (
        f"Its convolutions are trained once, on other items with all their labels, and frozen; "
        f"each run trains the five dense layers anew for {size.steps} batches of {_BATCH_SIZE}."
        if size.shared_steps
        else f"Each run trains it anew for {size.steps} batches of {_BATCH_SIZE}."
    )
    method = (
        f"Appendix D's network on 84×84 collages of three to five items. {training} A missing "
        f"label is a 1 that training sees as 0. The test set has {size.test_samples:,} collages "
        "with all their labels."
    )
    return f"{method} {findings(runs, size.seeds, knowledge.rules, setup)}"


def seconds(setup: bench.ExperimentSetup) -> float:
    size = SIZES[setup.size]
    runs = len(list(_conditions(size, setup.seed, len(outfit_knowledge().rules))))
    return runs * size.steps * _BATCH_SIZE * training_seconds(setup, _SHAPE, len(ITEMS))


def _conditions(size: Size, first_seed: int, terms: int) -> Iterator[Condition]:
    for offset in range(size.ablation_seeds):
        seed, most = first_seed + offset, max(size.samples)
        if offset < size.seeds:
            grid = product(size.samples, size.missing, size.factors)
            yield from (Condition(seed, *point) for point in grid)
        else:
            yield from (Condition(seed, most, ABLATION_MISSING, factor) for factor in (0, EQUAL))
        yield from (Condition(seed, most, ABLATION_MISSING, EQUAL, term) for term in range(terms))


def _prepare(setup: bench.ExperimentSetup, size: Size, knowledge: bench.Knowledge) -> _Data:
    folder = fashion_folder(setup.folder("fashion"))
    images, classes = read_idx(folder, "train")
    half = len(images) // 2
    pool = collages(images[:half], classes[:half], 3 * max(size.samples), 3 * setup.seed)
    test = collages(*read_idx(folder, "t10k"), size.test_samples, 3 * setup.seed + 1)

    def whole() -> nn.Sequential:
        return convolutional_network(_SHAPE, len(ITEMS)).to(setup.device)

    if not size.shared_steps:
        return _Data(pool, test, whole)
    others = collages(images[half:], classes[half:], 20_000, 3 * setup.seed + 2)
    convolutions = whole()[:CONVOLUTIONS]
    teacher = scanner(convolutions, len(ITEMS)).to(setup.device)
    train_on_both_terms(
        teacher, others, knowledge, c1=1, c2=0, steps=size.shared_steps, batch_size=8
    )
    features, test_features = outputs(convolutions, pool), outputs(convolutions, test)
    mean, deviation = features.mean(0), features.std()  # centred, they are learnt from sooner
    pool = bench.Split((features - mean) / deviation, pool.y)
    test = bench.Split((test_features - mean) / deviation, test.y)
    return _Data(pool, test, lambda: whole()[CONVOLUTIONS:])


def _train_and_test(
    condition: Condition, data: _Data, knowledge: bench.Knowledge, steps: int
) -> dict[str, float]:
    torch.manual_seed(condition.seed)
    drawn = data.pool.shuffled(condition.seed)[: condition.samples]
    kept = torch.rand(drawn.y.shape) >= condition.missing
    train = bench.Split(drawn.source, drawn.y * kept, drawn.index)
    taught = knowledge.reweighted([t != condition.dropped for t in range(len(knowledge.rules))])
    network, c2 = data.new_network(), condition.factor
    train_on_both_terms(
        network, train, taught, c1=1 - c2, c2=c2, steps=steps, batch_size=_BATCH_SIZE
    )
    p, y = outputs(network, data.test).sigmoid(), data.test.y
    accuracy, all_right = accuracies(p, y)
    return asdict(condition) | {
        "accuracy": accuracy,
        "all_right": all_right,
        "modified": accuracies(knowledge.repair(p).cpu(), y)[0],
        "rescaled": accuracies(p / (1 - condition.missing), y)[0],
    }


EXPERIMENT = bench.Experiment(
    name="missing-labels",
    title="Fashion-MNIST collages with missing labels",
    summary="Govindarajulu and White, Experiment 1: the scaling factor and the term ablation",
    run=run,
    seconds=seconds,
)
