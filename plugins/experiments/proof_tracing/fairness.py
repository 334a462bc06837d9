"""The usual measures of bias, as AIF360 defines them. Arguments are boolean arrays [N]."""

import numpy as np
from scipy.special import xlogy


def group_measures(
    predicted: np.ndarray, true: np.ndarray, unprivileged: np.ndarray
) -> dict[str, float]:
    """The unprivileged group against the other. A difference is fair at 0, and the ratio at 1."""

    def rates(among: np.ndarray) -> tuple[float, float]:
        return predicted[among & unprivileged].mean(), predicted[among & ~unprivileged].mean()

    positive, true_positive, false_positive = map(rates, (np.ones_like(true), true, ~true))
    opportunity = true_positive[0] - true_positive[1]
    return {
        "statistical parity difference": positive[0] - positive[1],
        "disparate impact": positive[0] / positive[1],
        "equal opportunity difference": opportunity,
        "average odds difference": (opportunity + false_positive[0] - false_positive[1]) / 2,
    }


def theil_index(predicted: np.ndarray, true: np.ndarray) -> float:
    """The inequality of the benefits predicted − true + 1 (Speicher et al. 2018). 0 is equal."""
    benefit = predicted.astype(float) - true + 1
    share = benefit / benefit.mean()
    return float(xlogy(share, share).mean())
