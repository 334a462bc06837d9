"""The built-in norms."""

import bench

from .convex import L1Ball, L2Ball, LinfBall
from .sparse import L0Ball, PatchBall

_ANYWHERE = ("bounds", "features")


@bench.hookimpl
def register_norms() -> list[bench.Norm]:
    return [
        bench.Norm(
            name="l2", title="L2", summary="The root of the sum of the squared changes.",
            ball=L2Ball, supports=_ANYWHERE,
        ),
        bench.Norm(
            name="linf", title="L∞", summary="The largest change.",
            ball=LinfBall, supports=_ANYWHERE,
        ),
        bench.Norm(
            name="l1", title="L1", summary="The sum of the changes.",
            ball=L1Ball, supports=_ANYWHERE,
        ),
        bench.Norm(
            name="l0", title="L0", summary="How many pixels or features change.",
            ball=L0Ball, supports=_ANYWHERE,
        ),
        bench.Norm(
            name="patch", title="Patch", summary="The side in pixels of one square, anywhere.",
            ball=PatchBall, supports=("bounds",),
        ),
    ]  # fmt: skip
