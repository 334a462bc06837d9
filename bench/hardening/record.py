"""What `hardening.json` holds: how the weights were made, and each checkpoint's figures."""

from typing import Any

import numpy as np
from pydantic import BaseModel

HARDENING_FORMAT = 1


class Checkpoint(BaseModel):
    """Accuracies are in percent, on validation data. Step 0 is the model as it was given."""

    step: int
    share: float = 1.0
    """How far its weights lie from the given ones towards that step's, under `--max-clean-drop`."""
    clean: float
    worst_case: float | None = None
    """None for one that was ruled out by its clean accuracy, and so not attacked."""
    certified: float | None = None
    """In its place, for a model that is trained for a vote. `clean` is then the vote's too."""

    @property
    def figure(self) -> float | None:
        """What it is chosen by."""
        return self.worst_case if self.certified is None else self.certified

    @property
    def figure_name(self) -> str:
        return "worst case" if self.certified is None else "certified accuracy"


class Record(BaseModel):
    hardening_format: int = HARDENING_FORMAT
    key: str
    """A hash of the model, the training and validation data, the threat and the settings."""
    settings: dict[str, Any]
    """With every default filled in."""
    eps: float
    first_scores: list[float]
    """A few of the given model's. They show a change that its weights and its code do not."""
    step: int = 0
    """How many steps are done."""
    checkpoints: list[Checkpoint] = []
    weights_sha256: str = ""
    """Of the weights' file. Empty until training has finished."""

    def is_same_work(self, other: "Record") -> bool:
        # Another processor rounds in another way.
        return self.key == other.key and np.allclose(
            self.first_scores, other.first_scores, rtol=1e-3, atol=1e-3
        )

    @property
    def chosen(self) -> Checkpoint:
        """The best figure, then the best clean accuracy, and then the latest."""
        measured = [one for one in self.checkpoints if one.figure is not None]
        return max(measured, key=lambda one: (one.figure, one.clean, one.step))
