"""Detects inputs that use almost none of their range, as after dividing by 255 twice."""

from .domain import Domain
from .split import Split

_ONE_LEVEL = 1.001 / 255
"""White, after two divisions by 255, with room for rounding in half precision."""
_AT_A_TIME = 4


def faint_peak(samples: Split, domain: Domain) -> float:
    """The highest value if all inputs are faint, or else 0. Normal data costs only one batch."""
    peak = 0.0
    for batch in samples.batches(_AT_A_TIME):
        x = batch.inputs()
        if (x - domain.limits(x)[0] > _ONE_LEVEL * domain.width(x)).any():
            return 0.0
        peak = max(peak, float(x.max()))
    return peak


def scaling_findings(samples: Split, domain: Domain) -> dict[str, str]:
    """A diagnostic's code, with what was seen. In [0, 1], faint inputs are refused or stated."""
    if domain.is_unit or not (peak := faint_peak(samples, domain)):
        return {}
    return {"faint-inputs": f"no input value is above {peak:.3g}"}
