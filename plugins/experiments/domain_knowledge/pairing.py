"""The pairing measure ζ of Def. 3.1: whether the rules hold as well near the data as on it."""

from functools import partial

import pandas as pd
import torch
from torch import Tensor, nn

import bench

from ..means import with_deviation
from .protocol import data_settings, for_each_task, inputs_of, logits_of
from .time_estimate import Cost

SEEDS = {"small": 2, "paper": 5}
SAMPLES = {"small": 500, "paper": 5000}
WIDTHS = (0.1, 0.3, 1.0)


def around(x: Tensor, width: float, draws: torch.Generator) -> Tensor:
    """A uniform draw from the inputs in [0, 1] that are within `width` of `x` in every value."""
    low, high = (x - width).clamp_min(0), (x + width).clamp_max(1)
    return low + (high - low) * torch.rand(x.shape, generator=draws)


def pairing(
    network: nn.Module,
    knowledge: bench.Knowledge,
    train: bench.Split,
    width: float,
    seed: int,
    device: torch.device,
) -> tuple[float, float]:
    """φ on the training samples L, and ζ = |φ(H) − φ(L)| for one point of H around each."""
    moved = partial(around, width=width, draws=torch.Generator().manual_seed(seed))
    on_data, near_data = (
        float(knowledge.loss_from_logits(logits_of(network, batches, device)).mean())
        for batches in (inputs_of(train), map(moved, inputs_of(train)))
    )
    return on_data, abs(near_data - on_data)


def run(task: str, setup: bench.ExperimentSetup) -> str:
    dataset = setup.dataset(task, **data_settings(task, setup.size))
    assert dataset.train is not None and dataset.knowledge is not None
    train, lines = dataset.train.shuffled()[: SAMPLES[setup.size]], []
    for model in dataset.models:
        for seed in range(setup.seed, setup.seed + SEEDS[setup.size]):
            network = setup.trained(model, dataset, seed=seed)
            line: dict[str, object] = {"model": model, "seed": seed}
            for width in WIDTHS:
                measured = pairing(network, dataset.knowledge, train, width, seed, setup.device)
                line["φ(L)"], line[f"ζ, width {width:g}"] = measured
            lines.append(line)
    runs = pd.DataFrame(lines)
    runs.to_csv(setup.out / "runs.csv", index=False)
    table = (
        runs.drop(columns="seed")
        .groupby("model", sort=False)
        .agg(partial(with_deviation, digits=3))
    )
    return (
        f"{bench.markdown_table(table.reset_index())}\n\n"
        f"Mean ± deviation over {SEEDS[setup.size]} seeds. L is {len(train)} training samples. "
        "H has one uniform point within the given width of each, in L∞; at width 1 that is all of "
        "[0, 1]. A ζ near 0 means strong pairing: the rules hold off the data too, so a rejector "
        "has nothing to go by. Random points are not an attack, and a large ζ is no guarantee."
    )


def seconds(task: str, setup: bench.ExperimentSetup) -> float:
    cost = Cost.of(task, setup)
    passes = 2 * len(WIDTHS) * min(SAMPLES[setup.size], cost.training_samples)
    models = cost.dataset.models
    return SEEDS[setup.size] * (cost.training(models) + len(models) * passes * cost.forward)


EXPERIMENT = for_each_task("pairing", "Pairing", "Def. 3.1: the pairing measure ζ", run, seconds)
