"""What a model's several outputs hold on the data, and how well each fits the labels."""

import torch
from torch import Tensor

from ...data.dataset import Dataset
from ...errors import BenchError, suggest
from ...evidence.label_signs import fits_clearly_better
from ...evidence.statistics import interval
from ...model.logits import in_unit_interval
from ...model.named_outputs import output_named
from ...model.trial_calls import Caller
from ...search.meter import is_limited

_SAMPLES = 128
_PAIRS, _HALVINGS = 16, 12


class SeenOutputs:
    """A model's outputs on some test samples, and then on points between those."""

    def __init__(self, caller: Caller, dataset: Dataset, names: list[str]) -> None:
        samples = dataset.test[:_SAMPLES]
        x = samples.inputs()
        between = dataset.domain.nearest(x.lerp(x.roll(1, 0), 0.45))
        between = between[:_PAIRS] if is_limited(caller.network) else between
        self._caller, self._x = caller, torch.cat([x, between])
        self.values = caller.outputs(self._x)
        self.names, self.dataset, self.y = names, dataset, samples.y

    def named(self, typed: str, flag: str) -> str:
        name = output_named(typed, self.names)
        if name is None:
            advice = suggest(typed, self.names)
            raise BenchError(f"{flag} {typed}: the model has no such output. {advice}")
        if name not in self.values or (flag == "--margin" and self.width(name) != 1):
            each = "one number" if flag == "--margin" else "a score for each label"
            raise BenchError(f"{flag} {typed}: that output does not give each input {each}.")
        return name

    def width(self, name: str) -> int:
        return self.values[name].shape[1]

    def is_exact(self, name: str) -> bool:
        return self.width(name) == len(self.dataset.labels.names)

    def may_be_scores(self, name: str) -> bool:
        width, labels = self.width(name), len(self.dataset.labels.names)
        if not self.values[name].is_floating_point():
            return False
        if self.dataset.numbered:
            return max(width, 2) >= labels - self.dataset.lowest_class
        return width == labels or (width, labels) == (1, 2)

    def answers(self, name: str) -> Tensor:
        """The position of each input's highest score."""
        return self.decided(name, self.values, by_label=False)[:, 0]

    def decided(self, name: str, values: dict[str, Tensor], by_label: bool) -> Tensor:
        """By the scores `name` among `values`: [B, labels] of 0 and 1, or a class [B, 1]."""
        scores = values[name].float()
        if not by_label and scores.shape[1] > 1:
            return scores.argmax(1, keepdim=True)
        return (scores > (0.5 if in_unit_interval(self.values[name]) else 0)).long()

    def near_boundaries(self, name: str, by_label: bool) -> dict[str, Tensor]:
        """The outputs at inputs ever nearer to where the answer of the scores `name` changes."""
        answers = self.decided(name, self.values, by_label)
        pairs = (answers[:, None] != answers).any(2).nonzero()
        if not len(pairs):
            return self.values
        drawn = torch.randint(len(pairs), (_PAIRS,), generator=torch.Generator().manual_seed(0))
        first, second = pairs[drawn].T
        inside, outside, seen = self._x[first], self._x[second], [self.values]
        for _ in range(_HALVINGS):
            middle = inside.lerp(outside, 0.5)
            seen.append(self._caller.outputs(self.dataset.domain.nearest(middle)))
            same = (self.decided(name, seen[-1], by_label) == answers[first]).all(1)
            inside[same], outside[~same] = middle[same], middle[~same]
        return {output: torch.cat([part[output] for part in seen]) for output in self.values}

    def agreement(self, name: str) -> Tensor:
        """[samples, samples]: whether the answer to one is a true label of the other."""
        answers, labels = self.answers(name)[: len(self.y)], self.y.shape[1]
        if self.dataset.lowest_class == 1 and max(self.width(name), 2) == labels - 1:
            answers = answers + 1
        return (self.y[:, answers.clamp_max(labels - 1)] == 1) & (answers < labels)

    def right(self, name: str) -> Tensor:
        return self.agreement(name).diagonal()

    def beats_chance(self, name: str) -> bool:
        chance = 100 * float(self.agreement(name).float().mean())
        return interval(int(self.right(name).sum()), len(self.y))[0] > chance

    def is_better(self, name: str, than: str) -> bool:
        return fits_clearly_better(self.right(name).numpy(), self.right(than).numpy())
