"""A rejecting row at every threshold: its ROC curve, and its accuracy at fixed true-positive rates.

As in Stutz et al. 2020, the positives are the clean samples that are classified right. The
negatives are, for each of those, the wrong answer within ε that has the least margin.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..threat.ball import reach_of
from .cells import of_row
from .manifest import CLEAN, Manifest, RowInfo
from .statistics import interval

TRUE_POSITIVE_RATES = (0.95, 0.99)
_ROW = ("model", "defense", "eps")


@dataclass(frozen=True)
class Detector:
    """Margins [right samples]: of the clean inputs, and the least of a wrong answer, or inf."""

    row: RowInfo
    eps: float
    samples: int
    clean: np.ndarray
    wrong: np.ndarray

    def threshold_at(self, true_positive_rate: float) -> float:
        """The lowest that accepts at least this share of the right clean samples."""
        needed = int(np.ceil(true_positive_rate * len(self.clean) - 1e-9))
        return float(np.sort(self.clean)[needed - 1])

    def counts(self, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At each: the accepted clean inputs, the accepted wrong answers, and those both."""
        clean, wrong, both = (
            np.searchsorted(np.sort(margins), thresholds, "right")
            for margins in (self.clean, self.wrong, np.maximum(self.clean, self.wrong))
        )
        return clean, wrong, both

    @property
    def negatives(self) -> np.ndarray:
        return self.wrong[self.wrong < np.inf]

    @property
    def auc(self) -> float:
        """The chance that a wrong answer has a higher margin than a clean input. A tie is half."""
        if len(self.negatives) == 0:
            return np.nan
        ranked = np.sort(self.clean)
        below = np.searchsorted(ranked, self.negatives, "left")
        up_to = np.searchsorted(ranked, self.negatives, "right")
        return float(np.mean(below + up_to)) / 2 / len(ranked)


def detectors_of(records: pd.DataFrame, manifest: Manifest) -> Iterator[Detector]:
    """For each row and ε at which a thorough search for the least margins has finished."""
    names = [one.name for one in manifest.attacks if one.goal == "least-margin" and one.thorough]
    samples = manifest.protocol["samples"]
    for row in manifest.rows if names else ():
        lines = of_row(records, row)
        clean = lines[lines["attack"] == CLEAN].set_index("index")
        right = clean[clean["wrongness"] < 0]
        if lines["error"].notna().any() or len(clean) != samples or right.empty:
            continue
        searched = lines[lines["attack"].isin(names) & ~lines["shared"]]
        for eps in manifest.eps:
            if searched.loc[searched["eps"] == eps, "index"].nunique() == samples:
                least = _least_margins(lines, reach_of(eps, manifest.norm.slack))
                wrong = least.reindex(right.index).fillna(np.inf).to_numpy(float)
                yield Detector(row, eps, samples, right["margin"].to_numpy(float), wrong)


def _least_margins(lines: pd.DataFrame, reach: float) -> pd.Series:
    """By sample, over every attack. An evading query whose margin was not stored counts as 0."""
    margins = lines["margin"].where((lines["wrongness"] >= 0) & (lines["distance"] <= reach))
    margins = margins.mask(lines["evaded_at"] <= reach, margins.clip(upper=0).fillna(0))
    return margins.groupby(lines["index"]).min()


def at_fixed_rates(detectors: list[Detector]) -> pd.DataFrame:
    """A line for each detector and true-positive rate. Accuracies are in percent of all samples."""
    lines = []
    for one in detectors:
        for rate in TRUE_POSITIVE_RATES:
            threshold = one.threshold_at(rate)
            accepted, _, evaded = (int(count[0]) for count in one.counts(np.array([threshold])))
            held = accepted - evaded
            figures = 100 * accepted / one.samples, 100 * held / one.samples
            ends = interval(held, one.samples)
            lines.append((*_names(one), rate, threshold, *figures, *ends, one.auc))
    columns = (*_ROW, "tpr", "threshold", "clean", "accuracy", "ci_low", "ci_high", "auc")
    return pd.DataFrame(lines, columns=list(columns))


def roc_curves(detectors: list[Detector]) -> pd.DataFrame:
    """A line for each detector and each threshold at which anything changes."""
    columns = (*_ROW, "threshold", "tpr", "fpr", "clean", "worst_case")
    curves = []
    for one in detectors:
        thresholds = np.unique([-np.inf, *one.clean, *one.negatives])
        accepted, passed, evaded = one.counts(thresholds)
        fpr = passed / len(one.negatives) if len(one.negatives) else np.nan
        percents = 100 * accepted / one.samples, 100 * (accepted - evaded) / one.samples
        values = (*_names(one), thresholds, accepted / len(one.clean), fpr, *percents)
        curves.append(pd.DataFrame(dict(zip(columns, values, strict=True))))
    return pd.concat(curves, ignore_index=True) if curves else pd.DataFrame(columns=list(columns))


def _names(detector: Detector) -> tuple[str, str, float]:
    return detector.row.model, detector.row.defense, detector.eps
