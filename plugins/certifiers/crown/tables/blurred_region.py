"""A region whose inputs may each be a little off, as the numbers that a pipeline gets are."""

from functools import cached_property

from torch import Tensor

from ..regions import Least, Region


class BlurredRegion(Region):
    """Within `blur` [inputs] of a point of `sharp`. The points that it gives are of `sharp`."""

    def __init__(self, sharp: Region, blur: Tensor) -> None:
        super().__init__(sharp.centre, sharp.radius, sharp.low - blur, sharp.high + blur)
        self._sharp, self._blur, self.is_box = sharp, blur, sharp.is_box

    @cached_property
    def single(self) -> Region:
        return self._sharp.single

    def point(self, a: Tensor) -> Tensor:
        return self._sharp.point(a)

    def inside(self, x: Tensor) -> Tensor:
        return self._sharp.inside(x)

    def least(self, a: Tensor) -> Least:
        least = self._sharp.least(a)
        return least._replace(value=least.value - a.abs() @ self._blur)

    def ranges(self, rows: Tensor, least: Least, room: Tensor) -> tuple[Tensor, Tensor]:
        fall, rise = self._sharp.ranges(rows, least, room)
        blur = rows.abs() @ self._blur
        return fall + blur, rise + blur
