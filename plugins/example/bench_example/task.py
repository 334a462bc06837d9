"""Noisy 8×8 images of a row, a column or a cross, with rules about their parts."""

import torch
from pydantic import Field

import bench

NAMES = ("row", "column", "cross", "horizontal", "vertical")
VECTORS = torch.tensor([[1, 0, 0, 1, 0], [0, 1, 0, 0, 1], [0, 0, 1, 1, 1]])
RULES = """
exactly_one(row, column, cross)
horizontal <-> row or cross
vertical <-> column or cross
"""


class BarsParams(bench.Params):
    noise: float = Field(0.1, ge=0)
    """The standard deviation of the noise on each pixel."""


def drawn(count: int, noise: float, seed: int) -> bench.Split:
    generator = torch.Generator().manual_seed(seed)
    y = VECTORS[torch.randint(3, (count,), generator=generator)]
    lines = torch.eye(8)[torch.randint(8, (count, 2), generator=generator)] * y[:, 3:, None]
    x = torch.maximum(lines[:, 0, :, None], lines[:, 1, None, :])[:, None]
    return bench.Split((x + noise * torch.randn(x.shape, generator=generator)).clamp(0, 1), y)


def load(setup: bench.TaskSetup) -> bench.Dataset:
    return bench.Dataset(
        labels=bench.Labels(NAMES, main=(0, 1, 2), exclusive=True),
        train=drawn(1000, setup.params.noise, seed=0),
        val=drawn(200, setup.params.noise, seed=1),
        test=drawn(200, setup.params.noise, seed=2),
        knowledge=bench.Knowledge.from_text(RULES, NAMES),
        models=("small",),
        norm="l2",
        eps=(1.0,),
    )


@bench.hookimpl
def register_tasks() -> list[bench.Task]:
    return [bench.Task(name="bars", summary="Noisy bars.", load=load, params=BarsParams)]
