"""One line for each cell: what `summary.csv` holds."""

from typing import Any

import numpy as np
import pandas as pd

from ..search.judge.verdict import OUTCOMES
from .cells import OK, Cell, Key
from .f1 import macro_f1
from .manifest import CERTIFIED, Manifest
from .records import as_matrix
from .statistics import interval, median_interval

_F1 = ("f1", "f1_low", "f1_high")
_F1_MAIN = ("f1_main", "f1_main_low", "f1_main_high")
_MEDIAN = ("median", "median_low", "median_high")
COLUMNS = (
    *("model", "defense", "threat", "attack", "norm", "eps", "samples"),
    *("accuracy", "ci_low", "ci_high", *OUTCOMES, "forward", "backward", "seconds"),
    *(*_F1, *_F1_MAIN, "status", "note"),
    *_MEDIAN,
    "failure_probability",
)


def summarise(cells: dict[Key, Cell], manifest: Manifest) -> pd.DataFrame:
    # The headline counts the passes of an attack that has no line of its own.
    hidden = {attack.name for attack in manifest.attacks if not attack.column}
    shown = [cell for key, cell in cells.items() if key.attack not in hidden or key.threat == "all"]
    lines = [_line(cell, cells, manifest) for cell in shown]
    return pd.DataFrame(lines, columns=list(COLUMNS))


def _line(cell: Cell, cells: dict[Key, Cell], manifest: Manifest) -> dict[str, Any]:
    samples = manifest.protocol["samples"]
    line = cell.key._asdict() | {"norm": manifest.protocol["norm"], "samples": samples}
    line |= {"status": cell.status, "note": cell.note}
    line |= {"forward": cell.forward, "backward": cell.backward, "seconds": cell.seconds}
    if cell.status != OK:
        return line
    line["accuracy"] = cell.accuracy
    line["ci_low"], line["ci_high"] = interval(float(cell.credit.sum()), samples, cell.draw_error)
    line |= {outcome: round(cell.chances[outcome].sum()) for outcome in OUTCOMES}
    if cell.key[2:4] == ("all", CERTIFIED):
        row = next(row for row in manifest.rows if (row.model, row.defense) == cell.key[:2])
        line["failure_probability"] = row.failure_probability
    clean = cells[cell.key._replace(threat="none", attack="clean", eps=0.0)]
    if cell.distances is not None:
        line |= zip(_MEDIAN, (cell.median, *median_interval(cell.distances)), strict=True)
    # F1 goes by the inputs that were returned, which a minimal attack keeps to no radius.
    minimal = any(attack.minimal for attack in manifest.attacks if attack.name == cell.key.attack)
    if cell.key.threat != "all" and clean.status == OK and not minimal:
        predicted, truth = _answers(cell, clean, len(manifest.labels))
        main = manifest.main
        line |= zip(_F1, macro_f1(predicted, truth), strict=True)
        line |= zip(_F1_MAIN, macro_f1(predicted[:, main], truth[:, main]), strict=True)
    return line


def _answers(cell: Cell, clean: Cell, labels: int) -> tuple[np.ndarray, np.ndarray]:
    """The predicted and the true labels, each [samples, labels]."""
    truth = as_matrix(clean.records["truth"], np.int8)
    predicted = np.unpackbits(as_matrix(cell.records["predicted"], np.uint8), 1, labels).astype(
        bool
    )
    rejected = (cell.records["outcome"] == "rejected").to_numpy()
    predicted[rejected] = truth[rejected] == 1 if cell.key.eps > 0 else False
    return predicted, truth
