"""A model with its defence: one row of the table."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..evidence.manifest import RowInfo
from ..knowledge.knowledge import Knowledge
from ..search.judge.verdict import run_exactly
from ..search.trees import Trees
from ..threat.output import Output
from ..views.bpda.stand_in import StandIn

HIDDEN_GRADIENTS = {"zero-gradients", "nan-gradients", "masked-gradients", "flat-margin"}


@dataclass(frozen=True, kw_only=True)
class System:
    info: RowInfo
    """What the manifest keeps of it."""
    fingerprint: str
    """A hash of its weights, code and parameters."""
    sources: dict[str, str]
    """A hash of each Python value that it reaches, and of each file that it reads."""
    behaviour: list[list[float]]
    """Some outputs and gradients, which show a change that the hash cannot."""
    judged: nn.Module
    """The user's own function, less `margin`. Only this view decides."""
    margin: nn.Module | None = None
    """Scores to margins, for a `Rejector`. Any other system's margin comes from `judged`."""
    scores_of: str
    """The systems that have the same name here share `judged`, and so every pass through it."""
    searched: nn.Module
    """What attacks run on: `judged`, or that with a gradient lent to it."""
    stand_ins: tuple[StandIn, ...] = ()
    """Further searched views, for thorough attacks."""
    trees: Trees | None = None
    """The model's own, whatever the defence."""
    knowledge: Knowledge | None = None
    """What it rejects by."""
    notes: tuple[str, ...] = ()
    """For the caption."""
    differentiable: bool
    repeatable: bool
    batch_size: int

    @property
    def name(self) -> str:
        return f"{self.info.model}/{self.info.defense}"

    @property
    def hides_gradients(self) -> bool:
        mended = any(view.mends for view in self.stand_ins)
        return mended or bool(self.info.findings.keys() & HIDDEN_GRADIENTS)

    def move_to(self, device: torch.device) -> None:
        others = [view.other for view in self.stand_ins]
        for module in (self.searched, self.margin, self.knowledge, *others):
            if module is not None:
                module.to(device)

    @torch.no_grad()
    def answer(self, x: Tensor, batch_size: int) -> Output:
        """The judged view's scores and margin."""
        output = run_exactly(self.judged, x, batch_size)
        return output if self.margin is None else Output(output.scores, self.margin(output.scores))
