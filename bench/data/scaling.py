"""Notices inputs that lie in [0, 1], but use next to none of it."""

from .split import Split

_ONE_LEVEL = 1.001 / 255
"""White, after two divisions by 255, with room for rounding in half precision."""
_AT_A_TIME = 4


def scaling_findings(samples: Split) -> dict[str, str]:
    """A diagnostic's code, with what was seen. Of sound data it reads only the first batch."""
    peak = 0.0
    for batch in samples.batches(_AT_A_TIME):
        peak = max(peak, float(batch.inputs().max()))
        if peak > _ONE_LEVEL:
            return {}
    return {"faint-inputs": f"no input value is above {peak:.3g}"} if peak > 0 else {}
