"""One line for each sample of each cell, made from the judge's verdicts."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ..data.labels import UNKNOWN, Labels
from ..knowledge.knowledge import Knowledge
from ..search.judge.ruling import Ruling
from ..search.judge.verdict import EVADED, OUTCOMES, REJECTED, Verdict

_TEXT = pa.dictionary(pa.int32(), pa.string())
RECORD = pa.schema(
    [
        ("model", _TEXT),
        ("defense", _TEXT),
        ("threat", _TEXT),
        ("attack", _TEXT),
        ("eps", pa.float64()),
        ("index", pa.int64()),
        ("shared", pa.bool_()),
        ("outcome", _TEXT),
        ("query_evaded", pa.bool_()),
        ("error", _TEXT),
        ("wrongness", pa.float32()),
        ("margin", pa.float32()),
        ("distance", pa.float32()),
        ("supervision_loss", pa.float32()),
        ("constraint_loss", pa.float32()),
        ("broken_rules", _TEXT),
        ("predicted", pa.binary()),
        ("truth", pa.binary()),
        ("forward", pa.int64()),
        ("backward", pa.int64()),
        ("evaded_after", pa.int64()),
        ("seconds", pa.float64()),
        ("name", pa.string()),
        ("evaded_at", pa.float64()),
        ("stand_in", pa.int64()),
        ("rejected_share", pa.float64()),
        ("evaded_share", pa.float64()),
        ("draw_error", pa.float64()),
        ("trial_share", pa.float64()),
        ("certified_to", pa.float64()),
        ("not_applicable", _TEXT),
        ("evasion", pa.binary()),
        ("search", _TEXT),
        ("holds", pa.float64()),
        ("queries_spent", pa.float64()),
        ("cut_short", _TEXT),
        # float32 [severities, kinds, 2]: the chances of being rejected, and of being evaded.
        ("by_kind", pa.binary()),
    ]
)
_SURE = 50.0
_RULES_NAMED = 3
_LEAST_SHARE_OF_THE_WORST = 0.1


def record_table(count: int, columns: dict[str, Any]) -> pa.Table:
    """`count` records. A column is one value for all, one value for each, or absent."""
    arrays = []
    for field in RECORD:
        values = columns.get(field.name)
        if isinstance(values, Tensor):
            values = values.cpu().numpy()
        elif not isinstance(values, list):
            values = [values] * count
        arrays.append(pa.array(values, field.type, from_pandas=True))
    return pa.Table.from_arrays(arrays, schema=RECORD)


def ruling_columns(ruling: Ruling) -> dict[str, Any]:
    margin = ruling.verdict.output.margin
    return {
        "wrongness": ruling.verdict.wrongness.float(),
        "margin": None if margin is None else margin.float(),
        "distance": ruling.distance,
        "rejected_share": ruling.chances[:, REJECTED],
        "evaded_share": ruling.chances[:, EVADED],
        "draw_error": ruling.draw_error,
        "query_evaded": ruling.evaded,
        "evaded_at": ruling.evaded_at,
        "holds": ruling.holds,
        "trial_share": ruling.holds_in_trial,
    }


def verdict_columns(
    verdict: Verdict, y: Tensor, labels: Labels, knowledge: Knowledge | None
) -> dict[str, Any]:
    scores = verdict.output.scores.float()
    losses = binary_cross_entropy_with_logits(scores, y.clamp_min(0).float(), reduction="none")
    columns: dict[str, Any] = {
        "outcome": [OUTCOMES[code] for code in verdict.outcome.tolist()],
        "supervision_loss": losses.masked_fill(y == UNKNOWN, 0).sum(1),
        "predicted": row_bytes(np.packbits(_predicted(scores, labels).cpu().numpy(), axis=1)),
    }
    if knowledge is not None:
        by_rule = knowledge.rule_losses_from_logits(scores)
        columns["constraint_loss"] = by_rule.sum(1).float()
        # A rejection goes by the loss. An evasion breaks what its predicted labels contradict.
        outright = knowledge.rule_losses_from_logits(torch.where(scores > 0, _SURE, -_SURE)) > 1e-6
        outcome = verdict.outcome[:, None]
        blamed = (outcome == REJECTED) | ((outcome == EVADED) & outright)
        columns["broken_rules"] = _most_broken(by_rule.masked_fill(~blamed, -1), knowledge)
    return columns


def row_bytes(matrix: np.ndarray) -> list[bytes]:
    return [row.tobytes() for row in matrix]


def as_matrix(column: Collection[bytes], dtype: type) -> np.ndarray:
    """The reverse of `row_bytes`."""
    return np.frombuffer(b"".join(column), dtype).reshape(len(column), -1)


def _predicted(scores: Tensor, labels: Labels) -> Tensor:
    # A plain classifier's logits mean nothing against 0; there, the top class is the prediction.
    if labels.exclusive and len(labels.main) == len(labels.names):
        return scores == scores.amax(1, keepdim=True)
    return scores > 0


def _most_broken(by_rule: Tensor, knowledge: Knowledge) -> list[str | None]:
    """For each sample, the rules with the highest loss, one a line. A negative one is left out."""
    top = by_rule.topk(min(_RULES_NAMED, by_rule.shape[1]))
    notable = top.values >= _LEAST_SHARE_OF_THE_WORST * top.values[:, :1].clamp_min(0)
    named = torch.where(notable, top.indices, -1).tolist()
    return ["\n".join(knowledge.rules[at] for at in rules if at >= 0) or None for rules in named]
