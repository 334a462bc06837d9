"""The built-in norms."""

import bench

from .convex import L1Ball, L2Ball, LinfBall
from .sparse import L0Ball, PatchBall


@bench.hookimpl
def register_norms() -> list[bench.Norm]:
    return [
        _norm("l2", "L2", "The root of the sum of the squared changes.", L2Ball),
        _norm("linf", "L∞", "The largest change.", LinfBall),
        _norm("l1", "L1", "The sum of the changes.", L1Ball),
        _norm("l0", "L0", "How many pixels or features change.", L0Ball),
        bench.Norm(
            name="patch",
            title="Patch",
            summary="The side in pixels of one square, anywhere.",
            ball=PatchBall,
            supports=("bounds",),
        ),
    ]


def _norm(name: str, title: str, summary: str, ball: type[bench.Ball]) -> bench.Norm:
    supports = ("bounds", "features")
    return bench.Norm(name=name, title=title, summary=summary, ball=ball, supports=supports)
