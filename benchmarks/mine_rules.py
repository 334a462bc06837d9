"""Times the miner on 100,000 rows of 1,000 labels, and tests its rules on unseen rows.

OMP_NUM_THREADS=1 python benchmarks/mine_rules.py [SHAPE ...]
"""

import sys
import time
from collections.abc import Callable

import numpy as np
from tabulate import tabulate

from bench import BenchError, Knowledge
from bench.knowledge.mining.rule_file import mine_rule_file
from bench.knowledge.mining.thresholds import Thresholds

ROWS, UNSEEN, LABELS = 100_000, 2000, 1000
CONDITIONS = ((0.0, 0.0, Thresholds.tolerance), (0.01, 0.3, 0.05))
"""The share of rows with a wrong label, the share of unknown labels, and the tolerance."""
Shape = Callable[[np.random.Generator, int], np.ndarray]


def one_of(random: np.random.Generator, rows: int, classes: int) -> np.ndarray:
    return np.eye(classes, dtype=np.int8)[random.integers(classes, size=rows)]


def hierarchy(random: np.random.Generator, rows: int) -> np.ndarray:
    """10 roots, 90 labels under them, and 900 leaves."""
    leaves = one_of(random, rows, 900)
    return np.hstack([*(leaves.reshape(rows, n, -1).max(2) for n in (10, 90)), leaves])


def attributes(random: np.random.Generator, rows: int) -> np.ndarray:
    """900 classes, each with a fifth of 100 attributes."""
    table = np.hstack([np.eye(900), random.random((900, 100)) < 0.2]).astype(np.int8)
    return table[random.integers(900, size=rows)]


def exclusions(random: np.random.Generator, rows: int) -> np.ndarray:
    """25 groups of 40 labels, of which at most one holds. That takes 19,500 pairs."""
    return np.hstack([one_of(random, rows, 45)[:, :40] for _ in range(25)])


def independent(random: np.random.Generator, rows: int) -> np.ndarray:
    rates = np.geomspace(1e-4, 0.05, LABELS)
    return np.stack([random.random(rows) < rate for rate in rates], 1).astype(np.int8)


SHAPES: dict[str, Shape] = {
    "hierarchy": hierarchy,
    "one-hot": lambda random, rows: one_of(random, rows, LABELS),
    "groups": lambda random, rows: np.hstack([one_of(random, rows, 50) for _ in range(20)]),
    "exclusions": exclusions,
    "attributes": attributes,
    "independent": independent,
}


def spoil(y: np.ndarray, noise: float, unknown: float, random: np.random.Generator) -> None:
    """A noisy row loses one of its labels, or gains one."""
    for row in np.flatnonzero(random.random(len(y)) < noise):
        y[row, random.choice(np.flatnonzero(y[row] == y[row].max() * random.integers(2)))] ^= 1
    for block in np.array_split(y, 100):
        block[random.random(block.shape) < unknown] = -1


def measure(shape: Shape, noise: float, unknown: float, tolerance: float) -> list[object]:
    random = np.random.default_rng(0)
    y, unseen = np.split(shape(random, ROWS + UNSEEN), [ROWS])
    spoil(y, noise, unknown, random)
    names, start = [f"label_{at}" for at in range(LABELS)], time.process_time()
    try:
        mined = mine_rule_file(y, names, "rows", Thresholds(tolerance=tolerance))
    except BenchError as error:
        return [time.process_time() - start, str(error).partition(" in ")[0]]
    seconds, knowledge = time.process_time() - start, Knowledge.from_text(mined.text, names)
    kept = np.concatenate([knowledge.loss(part) == 0 for part in np.split(unseen, 20)])
    return [seconds, mined.rules, len(mined.text) / 1000, 100 * kept.mean()]


def main(names: list[str]) -> None:
    rows = [
        [name, *condition, *measure(SHAPES[name], *condition)]
        for name in names or SHAPES
        for condition in CONDITIONS
    ]
    headers = ["labels", "noise", "unknown", "tolerance", "CPU seconds", "rules", "kB", "% hold"]
    print(tabulate(rows, headers, tablefmt="github", floatfmt=".2f"))


if __name__ == "__main__":
    main(sys.argv[1:])
