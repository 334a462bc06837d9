"""From whatever a function returns to arrays by name, which can be stored."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from ...data.unsupported import PER_PIXEL
from ...errors import BenchError
from ...search.answer_log import Reply
from ..named_outputs import ONLY

LISTED = "listed classes"
"""The output that has, for each input, a JSON list of classes with their scores, if any."""

_FORMS = (
    "Return scores or probabilities [B, labels], a class for each input [B], or the top few as "
    "(classes [B, k], scores [B, k]) or as a dict from class to score for each input."
)
_CLASS_KEYS = ("label", "class", "name")
_SCORE_KEYS = ("score", "probability", "confidence")


def as_reply(returned: Any, count: int) -> Reply:
    """For `count` inputs. Each array holds numbers or text."""
    if isinstance(returned, pd.DataFrame):  # its columns name the classes
        returned = returned.to_dict("records")
    if isinstance(returned, list) and any(map(_lists_classes, returned)):
        lines = [json.dumps(_listed(answer)) for answer in returned]
        return {LISTED: _as_rows(lines, count, ONLY)}
    parts = {name: part for name, part in _parts(returned).items() if part is not None}
    if not parts:
        raise BenchError(f"The model returns nothing. {_FORMS}")
    if len(parts) == 1:
        return {name: _as_rows(part, count, name) for name, part in parts.items()}
    # Beside the answers there may be a version, a time or a map of features.
    reply, faults = {}, []
    for name, part in parts.items():
        try:
            reply[name] = _as_rows(part, count, name)
        except BenchError as error:
            if name == "margin":
                raise
            faults.append(error)
    if not reply:
        raise faults[0]
    return reply


def _parts(returned: Any) -> dict[str, Any]:
    if isinstance(returned, Mapping):
        return {str(name): part for name, part in returned.items()}
    if isinstance(returned, tuple) and not all(map(np.isscalar, returned)):
        names = getattr(returned, "_fields", range(len(returned)))
        return dict(zip(map(str, names), returned, strict=True))
    return {"logits": returned.logits} if hasattr(returned, "logits") else {ONLY: returned}


def _as_rows(part: Any, count: int, name: str) -> np.ndarray:
    returns = f"The model's output '{name}' has" if name else "The model returns"
    if isinstance(part, Tensor):
        part = part.detach().cpu()
        part = part.double() if part.is_floating_point() else part
    try:
        array = np.asarray(part)
        if array.dtype.hasobject:
            array = np.array(array.tolist())
    except ValueError:
        raise BenchError(f"{returns} rows of different lengths. {_FORMS}") from None
    if array.dtype.kind == "S":
        array = np.char.decode(array, errors="replace")
    elif array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    if array.dtype.kind not in "biufU":
        kinds = {type(value).__name__ for value in array.flat} - {"int", "float", "str"}
        rejects = " To reject an input, return a `margin` beside the answer." * (array.ndim > 0)
        raise BenchError(f"{returns} {', '.join(sorted(kinds))}. {_FORMS}{rejects}")
    if count == 1 and array.shape[:1] != (1,):  # the batch axis was squeezed away
        array = array[None]
    if array.shape[:1] != (count,) or array.size == 0:
        raise BenchError(f"{returns} the shape {array.shape} for {count} inputs. {_FORMS}")
    if sum(size > 1 for size in array.shape[1:]) > 1:
        raise BenchError(f"{returns} the shape {array.shape}, as for each pixel. {PER_PIXEL}")
    return array.reshape(count, -1).copy()  # the function may use its buffer again


def _lists_classes(answer: Any) -> bool:
    """Whether one input's answer is a dict, or a list of names, of dicts or of pairs."""
    if not isinstance(answer, list | tuple | set):
        return isinstance(answer, Mapping)
    if _is_pair(answer) or isinstance(answer, set):
        return True
    return all(isinstance(item, str | Mapping) or _is_pair(item) for item in answer)


def _is_pair(item: Any) -> bool:
    if not (isinstance(item, list | tuple) and len(item) == 2):
        return False
    return isinstance(item[0], str | int | np.integer) and isinstance(item[1], float | np.floating)


def _listed(answer: Any) -> list[tuple[Any, float | None]]:
    if _is_pair(answer) or (isinstance(answer, Mapping) and _field(answer, _CLASS_KEYS)):
        answer = [answer]
    try:
        items = answer.items() if isinstance(answer, Mapping) else answer
        return [_class_and_score(item) for item in items]
    except (TypeError, ValueError, KeyError):
        raise BenchError(f"The model answers {str(answer)[:80]} for an input. {_FORMS}") from None


def _class_and_score(item: Any) -> tuple[Any, float | None]:
    if isinstance(item, Mapping):
        item = item[_field(item, _CLASS_KEYS)], item.get(_field(item, _SCORE_KEYS))
    label, score = item if isinstance(item, list | tuple) else (item, None)
    label = label.item() if isinstance(label, np.generic) else label
    if not isinstance(label, str | int | float):
        raise TypeError
    return label, None if score is None else float(score)


def _field(record: Mapping[Any, Any], names: tuple[str, ...]) -> str | None:
    return next((name for name in names if name in record), None)
