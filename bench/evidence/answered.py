"""`answered` (Chen et al. 2023): the worst case, less what a small change gets rejected."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..threat.ball import reach_of
from .cells import ERROR, NOT_APPLICABLE, OK, UNFINISHED, Cell, answered_key, chances_of
from .manifest import Manifest, RowInfo


def answered_cell(row: RowInfo, headline: Cell, records: pd.DataFrame, manifest: Manifest) -> Cell:
    """`records` are the row's."""
    key, radius = answered_key(row, headline.key.eps), manifest.answer_radius(headline.key.eps)
    if headline.status != OK:
        return Cell(key, headline.status, headline.note)
    if not (row.rejects and radius):
        return replace(headline, key=key, forward=0, backward=0, seconds=0.0)
    skipped = {s.attack for s in manifest.skipped if (s.model, s.defense) == key[:2]}
    seeking = [a for a in manifest.attacks if a.goal == "rejection" and a.name not in skipped]
    if not any(attack.thorough for attack in seeking):
        return Cell(key, NOT_APPLICABLE, "no thorough attack that seeks rejection works here")
    own = records[records["attack"].isin([attack.name for attack in seeking]) & ~records["shared"]]
    own = own[own["eps"] == radius]
    if len(own) != len(seeking) * len(headline.outcome):
        return Cell(key, ERROR, UNFINISHED)

    # Any attack's input counts. For a randomised row, the least of many chances would be biased.
    near = records["distance"] <= reach_of(radius, manifest.norm.slack)
    lines = own if row.draws else records[near]
    chance = 1 - lines["rejected_share"] - (lines["evaded_share"] if row.draws else 0)
    answers = chance.groupby(lines["index"]).min().to_numpy()
    holds = np.minimum(headline.chances["correct"], answers)
    rejected = headline.chances["rejected"] + headline.chances["correct"] - holds
    refused = (headline.outcome == "correct") & (answers < 0.5)
    return replace(
        headline,
        key=key,
        outcome=np.where(refused, "rejected", headline.outcome),
        chances=chances_of(holds, rejected),
        draw_error=max(headline.draw_error, 100 * float(own["draw_error"].mean())),
        forward=int(own["forward"].sum()),
        backward=int(own["backward"].sum()),
        seconds=float(own["seconds"].sum()),
    )
