"""A classifier's answers and clean accuracy on a split, a batch at a time."""

from collections.abc import Callable
from statistics import fmean

import torch
from torch import Tensor

from ...data.labels import Labels
from ...data.split import Split
from ...model.classifier import Classifier
from ...threat.criterion import Criterion
from ...threat.output import Output, joined


@torch.no_grad()
def outputs_on(
    classifier: Classifier,
    split: Split,
    batch_size: int,
    change: Callable[[Tensor], Tensor] = lambda x: x,
) -> Output:
    """On the CPU, with the model's own margin if it rejects. `change` is applied to the inputs."""
    device, outputs = next(classifier.parameters()).device, []
    for batch in split.batches(batch_size):
        with classifier.collected_margins() as margins:
            scores = classifier(change(batch.inputs()).to(device))
        outputs.append(Output(scores, *margins).map(Tensor.cpu))
    return joined(outputs)


def percent_correct(output: Output, y: Tensor, labels: Labels) -> float:
    return 100 * float(Criterion.of(labels).correct(output, y).double().mean())


def lead_over_chance(output: Output, y: Tensor, labels: Labels) -> float:
    """In points. Chance is the accuracy of the same answers for other samples' labels."""
    chance = fmean(percent_correct(output, y.roll(by, 0), labels) for by in range(len(y)))
    return percent_correct(output, y, labels) - chance
