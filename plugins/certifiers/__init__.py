"""The built-in certifiers."""

from typing import TYPE_CHECKING

from pydantic import Field

import bench

if TYPE_CHECKING:
    from torch import Tensor, nn


class CrownParams(bench.Params):
    effort: float = Field(1.0, gt=0, allow_inf_nan=False)
    """Multiplies the budget's branches."""


def _run(claim: "bench.Claim") -> "bench.Certificates":
    from .crown.certify import certify

    return certify(claim)


def _takes(model: "nn.Module", x: "Tensor") -> bool:
    from .crown.screening import takes

    return takes(model, x)


CROWN = bench.Certifier(
    name="crown",
    summary="Linear bounds with optimised slopes, then branch and bound (α,β-CROWN)",
    params=CrownParams,
    run=_run,
    takes=_takes,
    norms=("l1", "l2", "linf"),
    norms_on_tables=("l0",),
    supports=("bounds", "features", "target"),
)


@bench.hookimpl
def register_certifiers() -> list[bench.Certifier]:
    return [CROWN]
