"""What the stand-in gradients bought: a row's worst case with their evasions, and without."""

from dataclasses import dataclass

import pandas as pd

from .manifest import Manifest, RowInfo
from .samples import chances_of_holding


@dataclass(frozen=True)
class Gain:
    before: float
    after: float
    sentence: str


def gain_of(row: RowInfo, records: pd.DataFrame, eps: float, manifest: Manifest) -> Gain | None:
    """`records` are the row's. None if the stand-ins lowered nothing."""

    def worst_case(lines: pd.DataFrame) -> float:
        return 100 * float(chances_of_holding(lines, eps, manifest).mean())

    guided = records["stand_in"].notna()
    if not guided.any():
        return None
    before, after = worst_case(records[~guided]), worst_case(records)
    if before - after < 0.05:
        return None
    best = row.stand_ins[int(records["stand_in"].mode()[0])]
    at = "" if manifest.eps == [eps] else f" at ε = {manifest.radius_text(eps)}"
    fall = f"the worst case{at} fell from {before:.1f} to {after:.1f}"
    sentence = f"With {' and '.join(best.remedies)} {fall}"
    return Gain(before, after, " ".join([*best.causes, sentence]))
