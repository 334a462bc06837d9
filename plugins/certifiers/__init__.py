"""The built-in certifier."""

from pydantic import Field

import bench


class CrownParams(bench.Params):
    effort: float = Field(1.0, gt=0, allow_inf_nan=False)
    """Multiplies the budget's branches."""


def _run(claim: "bench.Claim") -> "bench.Certificates":
    from .crown import certify

    return certify(claim)


CROWN = bench.Certifier(
    name="crown",
    summary="Linear bounds with optimised slopes, then branch and bound (α,β-CROWN)",
    params=CrownParams,
    run=_run,
    norms=("l1", "l2", "linf"),
    supports=("bounds", "target"),
)


@bench.hookimpl
def register_certifiers() -> list[bench.Certifier]:
    return [CROWN]
