"""`--rules mined`: which labels are mined, and what the caption says of them."""

from dataclasses import dataclass, field
from functools import lru_cache

from torch import Tensor

from ..cache.data_hash import digest
from ..data.dataset import Dataset
from ..data.labels import Labels
from ..errors import BenchError
from ..knowledge.knowledge import Knowledge
from ..knowledge.mining.rule_file import RuleFile, mine_rule_file
from ..knowledge.mining.thresholds import Thresholds
from ..training.supervision import as_trained_on
from .settings.settings import Settings


@dataclass(frozen=True)
class LabelMatrix:
    labels: Labels
    origin: str
    """What the rows are, as in "training samples"."""
    y: Tensor = field(compare=False)

    def mine(self, thresholds: Thresholds) -> RuleFile:
        names, main, exclusive = self.labels.names, self.labels.main, self.labels.exclusive
        return mine_rule_file(self.y.numpy(), names, self.origin, thresholds, main, exclusive)


def hides_labels(dataset: Dataset) -> bool:
    return (dataset.labelled_percent, dataset.unknown_percent) != (100, 0)


def labels_to_mine(dataset: Dataset, seed: int) -> LabelMatrix | None:
    """The labels that training sees, or else the validation labels. Never the test labels."""
    train, val = as_trained_on(dataset, seed) if dataset.train else (None, dataset.val)
    if train:
        origin = "training samples" + (" with visible labels" if hides_labels(dataset) else "")
        return LabelMatrix(dataset.labels, origin, train.y)
    return LabelMatrix(dataset.labels, "validation samples", val.y) if val else None


def mined_knowledge(dataset: Dataset, settings: Settings) -> tuple[Knowledge, str]:
    """The rules, and a sentence for the caption."""
    matrix = labels_to_mine(dataset, settings.only_seed)
    if matrix is None:
        raise BenchError(
            "--rules mined needs labels other than the test samples'. Add a training split "
            "(x_train and y_train, or a train folder), or give --rules FILE."
        )
    mined = _mined_once(matrix, digest(matrix.y))
    count = "1 rule was" if mined.rules == 1 else f"{mined.rules:,} rules were"
    note = f"{count} mined from {mined.rows:,} {matrix.origin}"
    note += "." if dataset.train else ", since there is no training split."
    return Knowledge.from_text(mined.text, dataset.labels, settings.compiler), note


@lru_cache(maxsize=1)
def _mined_once(matrix: LabelMatrix, _digest: str) -> RuleFile:
    """A run asks before training, and again once the models have settled the labels."""
    return matrix.mine(Thresholds())
