"""The toy task as a table of features, with one of each kind and a relation."""

import torch
from torch import Tensor, nn

from ..data.tabular.domain import TableDomain
from ..data.tabular.feature import Feature
from ..data.tabular.relation_reader import read_relation
from .toy import Toy, recoded

_WHITE = 200.0
_FEATURES = (
    Feature("fixed", "real", (0, _WHITE), "stay"),
    Feature("rising", "real", (0, _WHITE), "rise"),
    Feature("whole", "integer", (0, _WHITE)),
    *(Feature(f"pixel{number}", "real", (0, _WHITE)) for number in range(3, 64)),
    Feature("colour", "category", (0, 2), categories=("blue", "green", "red")),
)
TABLE = TableDomain(
    features=_FEATURES, stated=(read_relation("colour == red -> whole > pixel3", _FEATURES),)
)


def as_table(task: Toy) -> Toy:
    def rows(images: Tensor) -> Tensor:
        values = (images.flatten(1) * _WHITE).round()
        return TABLE.inputs(torch.cat([values, values[:, :1] % 2], 1))

    return recoded(task, rows, _Pixels())


class _Pixels(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x[:, :64] / _WHITE
