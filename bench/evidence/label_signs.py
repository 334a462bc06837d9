"""Signs that a low clean accuracy is the fault of the data, and not of the model."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from ..errors import first_few
from .manifest import Manifest
from .records import as_matrix
from .statistics import interval

LABELLING_ADVICE = {
    "near-chance": "Check the weights, the order of the labels and the inputs' scaling.",
    "relabelled": "If so, every figure is too low. List the outputs in the model's order, in "
    "`labels` for arrays or in outputs.txt beside images, or renumber the classes.",
    "faint-inputs": "Check that --bounds and ε are in the units of the inputs.",
}

MOST_SAMPLES = 3000
_FOLDS = 5
_SHOWN = 12
_LEAST_GAIN = 0.02
_LEAST_WINS = 60
"""In percent of the samples that another reading changes, with confidence: eight of eight do."""


def fits_clearly_better(after: np.ndarray, before: np.ndarray) -> bool:
    """Each says which samples are right under one reading."""
    gained, lost = int((after & ~before).sum()), int((before & ~after).sum())
    return gained > lost and interval(gained, gained + lost)[0] > _LEAST_WINS


def labelling_findings(clean: pd.DataFrame, manifest: Manifest) -> Iterator[tuple[str, str]]:
    """From one row's clean records: a diagnostic's code, and what was seen."""
    yield from manifest.data_findings.items()
    right, samples = int((clean["wrongness"] < 0).sum()), len(clean)
    # Later runs stop before any attack, unless their order of the classes was stated.
    if manifest.format <= 2 and (seen := _relabelling(clean, manifest)):
        yield "relabelled", seen
    if manifest.exclusive and right > 0:  # otherwise it is `nothing-right`
        chance, (low, high) = 100 / len(manifest.main), interval(right, samples)
        # A few samples may fail to show that a model beats chance; they must show that it is bad.
        if low <= chance + min(chance, 2) and high < (chance + 100) / 2:
            share = f"{100 * right / samples:.1f}%"
            yield "near-chance", f"{share} are classified right, and guessing gives {chance:.3g}%"


def _relabelling(clean: pd.DataFrame, manifest: Manifest) -> str | None:
    drawn = clean.iloc[np.random.default_rng(0).permutation(len(clean))[:MOST_SAMPLES]]
    truth = as_matrix(drawn["truth"], np.int8)[:, manifest.main]
    predicted = np.unpackbits(as_matrix(drawn["predicted"], np.uint8), axis=1)[:, manifest.main]
    names = [manifest.labels[label] for label in manifest.main]
    return better_order(truth, predicted, (drawn["wrongness"] < 0).to_numpy(), names)


def better_order(
    truth: np.ndarray, predicted: np.ndarray, before: np.ndarray, names: Sequence[str]
) -> str | None:
    """Says under which order of the outputs clearly more would be right than are `before` [N].

    `truth` and `predicted` are [N, main labels]. Throughout, an order gives each label the
    position of its output.
    """
    if before.mean() >= 1 - _LEAST_GAIN:
        return None
    commonest = np.unique(truth, axis=0, return_counts=True)[1].max()

    def right_under(order: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return ((truth[rows] == predicted[rows][:, order]) | (truth[rows] < 0)).all(1)

    def explains(after: np.ndarray) -> bool:
        # A model that always gives one answer would reach the commonest too.
        enough = after.sum() > commonest and after.mean() - before.mean() >= _LEAST_GAIN
        return enough and fits_clearly_better(after, before)

    # An order that is fitted to few samples explains anything, so it is tried on others.
    held_out, fold = np.zeros_like(before), np.arange(len(truth)) % _FOLDS
    for rows in (fold == number for number in range(_FOLDS)):
        held_out[rows] = right_under(_best_order(truth[~rows], predicted[~rows]), rows)
    tried = [(cause, right_under(order)) for cause, order in _usual_orders(names)]
    if explains(held_out):
        tried.append((_described(_best_order(truth, predicted), names), held_out))
    found = [(cause, after) for cause, after in tried if explains(after)]
    if not found:
        return None
    best = max(after.mean() for _, after in found)
    cause, after = next(pair for pair in found if pair[1].mean() >= best - _LEAST_GAIN)
    return f"{100 * after.mean():.0f}% would be right, not {100 * before.mean():.0f}%, if {cause}"


def _usual_orders(names: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
    def sorted_by(keys: Sequence[object]) -> np.ndarray:
        return np.argsort(np.argsort(np.array(keys), kind="stable"))

    places = np.arange(len(names))
    if len(names) > 2:
        yield "the classes are numbered from 1 and the outputs from 0", np.roll(places, 1)
    as_text = sorted_by(names)
    cause = "the outputs are in the order of their names as text, as torchvision sorts folders"
    yield f"{cause} ({first_few(sorted(names), _SHOWN)})", as_text
    if all(name.isdecimal() for name in names):
        numbers = [float(name) for name in names]
        yield "the outputs are in the order of their numbers, not of text", sorted_by(numbers)
        yield "the classes were numbered in the order of text (0, 1, 10, …)", np.argsort(as_text)


def _best_order(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The matching under which most labels agree. A label stays put unless the samples say so."""
    used = np.flatnonzero((truth == 1).any(0) | predicted.any(0))
    signs = (truth[:, used] == 1).astype(np.float32) - (truth[:, used] == 0)
    agreement = signs.T @ (2 * predicted[:, used].astype(np.float32) - 1) + np.eye(len(used))
    order = np.arange(truth.shape[1])
    order[used] = used[linear_sum_assignment(agreement, maximize=True)[1]]
    return order


def _described(order: np.ndarray, names: Sequence[str]) -> str:
    if len(names) <= _SHOWN:
        return f"the outputs are in the order {', '.join(names[i] for i in np.argsort(order))}"
    moved = [label for label in np.argsort(order) if order[label] != label]
    return first_few([f"output {order[label]} is {names[label]}" for label in moved], _SHOWN)
