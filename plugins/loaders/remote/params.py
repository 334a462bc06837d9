"""What `--set remote.NAME=VALUE` sets."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

import bench


def _as_list(given: Any) -> Any:
    if isinstance(given, str):
        return [part.strip() for part in given.split(",")]
    return [given] if isinstance(given, int) else given


_Name = Annotated[str, Field(min_length=1)]
_Side = Annotated[int, Field(ge=-1)]
_A_WEEK = 7 * 24 * 3600


class RemoteParams(bench.Params):
    """The excluded ones change no answer, so a run may be resumed with other values."""

    timeout: float = Field(60, gt=0, le=_A_WEEK, exclude=True)
    """Seconds to wait for one reply."""
    patience: float = Field(120, ge=0, le=_A_WEEK, exclude=True)
    """Seconds for which a failed request is tried again."""
    rate: float | None = Field(None, ge=1 / _A_WEEK, exclude=True)
    """The most requests a second. By default 20, and any number on this machine."""
    batch_size: int | None = Field(None, ge=1, exclude=True)
    """The most inputs in a request. By default 64, or fewer large ones."""
    outputs: Annotated[tuple[_Name, ...], BeforeValidator(_as_list)] = ()
    """The outputs to ask for. By default, all that the metadata lists."""
    input: _Name | None = None
    """The input's name, in place of the metadata's."""
    datatype: str | None = None
    """The input's type, such as FP64, in place of the metadata's."""
    shape: Annotated[tuple[_Side, ...], BeforeValidator(_as_list)] = ()
    """The input's shape, such as -1,784, in place of the metadata's."""
