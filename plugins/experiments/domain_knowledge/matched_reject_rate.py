"""The reject rate at which one defence is as accurate on clean data as another."""

import numpy as np
import pandas as pd

from .paired_tests import Row


def match_reject_rate(records: pd.DataFrame, first: Row, second: Row) -> tuple[Row, Row]:
    """Returns both rows, with the reject rate of the more accurate one raised until they tie."""
    rows = dict(list(records.query("attack == 'clean'").groupby(["model", "defense"])))
    correct = {row: int((rows[row]["outcome"] == "correct").sum()) for row in (first, second)}
    if correct[first] == correct[second]:
        return first, second
    better = max(correct, key=correct.__getitem__)
    # The highest margins are rejected first.
    stays_right = rows[better].sort_values("margin")["outcome"].eq("correct").cumsum()
    accepted = np.searchsorted(stays_right, min(correct.values()), side="right")
    # Half a sample more, since a defence rounds its share down.
    rate = min(1 - (accepted - 0.5) / len(stays_right), 0.999)
    raised = (better[0], f"{better[1]}@{rate:.4g}")
    return (raised, second) if better == first else (first, raised)
