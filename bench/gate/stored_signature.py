"""A model's signature as a baseline stores it, and the differences between two of them."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from ..cache.data_hash import digest
from ..evidence.manifest import NO_DEFENSE, Manifest, RowInfo
from ..model.signature import NO_MARGIN

_MOST_NAMES = 12
_NAMES_SHOWN = 3


class StoredSignature(BaseModel):
    """A `Signature` with each list on one short line."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    shape: str | None = None
    channels: Literal["first", "last"] | None = None
    dtype: str | None = None
    columns: str | None = None
    scores: str | None = None
    margin: str | None = None
    rejects: bool = False
    """Whether the model has a margin of its own, whatever that output is called."""
    classes: str | None = None
    exclusive: bool | None = None
    batch_size: int | None = None

    @classmethod
    def of(cls, row: RowInfo, manifest: Manifest) -> Self | None:
        if (own := row.signature) is None:
            return None
        plain = [r for r in manifest.rows if (r.model, r.defense) == (row.model, NO_DEFENSE)]
        return cls(
            shape="x".join(map(str, own.shape)) if own.shape else None,
            channels=own.channels,
            dtype=own.dtype,
            columns=_in_a_line(own.columns),
            scores=own.scores,
            margin=own.margin,
            rejects=own.margin not in (None, NO_MARGIN) or any(r.rejects for r in plain),
            classes=_in_a_line(own.classes),
            exclusive=own.exclusive,
            batch_size=own.batch_size,
        )


def _in_a_line(names: tuple[str, ...] | None) -> str | None:
    if not names:
        return None
    if len(names) <= _MOST_NAMES:
        return ", ".join(names)
    return f"{', '.join(names[:_NAMES_SHOWN])}, ... ({len(names)}, hash {digest(names)[:12]})"


def breaking_differences(then: StoredSignature, now: StoredSignature) -> Iterator[str]:
    """The differences that make the figures incomparable, each with the flag that sets it."""
    if now.shape != then.shape:
        yield (
            f"its input shape is {now.shape}, not {then.shape} "
            "(see --image-size, --channels, and whether the model takes colour)"
        )
    # The axis is left open only where no figure depends on it.
    if now.channels and then.channels and now.channels != then.channels:
        yield f"its channels are {now.channels}, not {then.channels} (--channels {then.channels})"
    if now.exclusive != then.exclusive:
        yield f"its decision rule is {_rule(now)}, not {_rule(then)} (--{_rule(then)})"
    if now.classes != then.classes:
        yield (
            f"its classes are [{now.classes}], not [{then.classes}] "
            "(list the labels as the baseline has them)"
        )
    if now.columns != then.columns:
        yield (
            f"its columns are [{now.columns or ''}], not [{then.columns or ''}] "
            "(see the order of the inputs in the features file)"
        )
    if now.batch_size != then.batch_size:
        flag = f"--batch-size {then.batch_size}" if then.batch_size else "freeze its statistics"
        old, new = then.batch_size or "any", now.batch_size or "any"
        yield f"its batch size is {new}, not {old} ({flag})"
    if now.rejects and not then.rejects:
        yield f"it has a rejection margin, and had none (--margin {NO_MARGIN})"
    if then.rejects and not now.rejects:
        yield "it has no rejection margin, and had one (name that output with --margin)"


def format_differences(then: StoredSignature, now: StoredSignature) -> Iterator[str]:
    """The harmless differences, such as another file format of the same model brings."""
    if now.dtype != then.dtype:
        yield f"it takes {now.dtype}, not {then.dtype}"
    for field in ("scores", "margin"):
        old, new = getattr(then, field), getattr(now, field)
        if old and new and old != new:
            yield f"the output for its {field} is '{new}', not '{old}'"


def _rule(signature: StoredSignature) -> str:
    return "exclusive" if signature.exclusive else "multi-label"
