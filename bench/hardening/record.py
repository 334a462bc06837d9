"""What `hardening.json` holds: how the weights were made, and each checkpoint's figures."""

from typing import Any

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


class Record(BaseModel):
    hardening_format: int = HARDENING_FORMAT
    key: str
    """A hash of the model, the training and validation data, the threat and the settings."""
    settings: dict[str, Any]
    """With every default filled in."""
    eps: float
    step: int = 0
    """How many steps are done."""
    checkpoints: list[Checkpoint] = []
    weights_sha256: str = ""
    """Of the weights' file. Empty until training has finished."""

    @property
    def chosen(self) -> Checkpoint:
        """The best worst case, then the best clean accuracy, and then the latest."""
        attacked = [one for one in self.checkpoints if one.worst_case is not None]
        return max(attacked, key=lambda one: (one.worst_case, one.clean, one.step))
