"""What a system answered to some inputs, kept to tell later whether it is still the same system."""

from base64 import b64decode, b64encode
from typing import Self

import numpy as np
from pydantic import BaseModel

COLUMNS = ("wrongness", "margin", "weighted mean of the scores")
# Another batch size or processor moves a float32 score by about a hundredth of these.
_SHARE_OF_THE_VALUE, _SHARE_OF_THE_ROW = 1e-3, 1e-4
_TIMES_THE_NOISE = 3


class Answers(BaseModel):
    packed: str
    """[N, COLUMNS] in float32, as base64. Empty if the system failed on those inputs."""
    noise: list[float] = [0.0] * len(COLUMNS)
    """How far each column moves between passes, if the system has a generator of its own."""

    @classmethod
    def of(cls, passes: np.ndarray) -> Self:
        """From [passes, N, COLUMNS]."""
        mean = passes.mean(0).astype("<f4")
        noise = np.ptp(passes, axis=0).max(0, initial=0)
        return cls(packed=b64encode(mean.tobytes()).decode(), noise=noise.tolist())

    @property
    def values(self) -> np.ndarray:
        return np.frombuffer(b64decode(self.packed), "<f4").reshape(-1, len(COLUMNS))

    def are_kept_by(self, now: "Answers") -> bool:
        """Whether `now`, for the same inputs, differs by no more than rounding and noise."""
        if not self.packed:
            return True
        return alike(self.values, now.values, np.maximum(self.noise, now.noise))


def alike(then: np.ndarray, now: np.ndarray, noise: np.ndarray | float = 0.0) -> bool:
    """For two [N, columns] that start with the wrongness and the margin."""
    if then.shape != now.shape:
        return False
    sizes = abs(then.astype(float))
    allowed = _SHARE_OF_THE_VALUE * (sizes + np.median(sizes, axis=0))
    allowed += _SHARE_OF_THE_ROW * sizes.max(1, keepdims=True) + _TIMES_THE_NOISE * noise
    if (abs(now.astype(float) - then) > allowed).any():
        return False
    # However small the change, a sample that has another outcome has another record.
    same_outcomes = (then[:, 0] < 0) == (now[:, 0] < 0), (then[:, 1] > 0) == (now[:, 1] > 0)
    return bool(np.any(noise) or np.all(same_outcomes))
