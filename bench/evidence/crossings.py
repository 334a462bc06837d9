"""Samples that are both certified and evaded, and how many a statistical certificate may have."""

import numpy as np
import pandas as pd
from scipy.special import bdtrc

_TOO_UNLIKELY = 1e-3
"""So a sound certifier gets an error in fewer than one run of a thousand."""


def crossed(evidence: pd.DataFrame) -> np.ndarray:
    """For each sample of a row: whether it has an evasion within its certified radius."""
    return (evidence["evaded_at"] <= evidence["certified_to"]).to_numpy()


def crossing_fault(evidence: pd.DataFrame, failure_probability: float) -> str:
    """Why the row's certificates cannot be believed, by a one-sided binomial test. Or empty."""
    count = int(crossed(evidence).sum())
    if not count or bdtrc(count - 1, len(evidence), failure_probability) >= _TOO_UNLIKELY:
        return ""
    found = f"{count} samples are both certified and evaded"
    if failure_probability:
        found += f", too many for a failure probability of {failure_probability:g}"
    return f"{found}, which is a bug in the certifier"
