"""A model with its fitted defence: one row of the table."""

from typing import cast

import torch
from torch import Tensor, nn

from ..errors import BenchError
from ..evidence.manifest import NO_DEFENSE, RowInfo
from ..knowledge.knowledge import Knowledge
from ..model.classifier import Classifier
from ..model.probe import Probe
from ..plugin.rejector import Rejector
from ..search.claim import is_shipped, is_traced
from ..search.judge.verdict import run_exactly
from ..search.meter import Meter, meter_of
from ..search.trees import Trees
from ..search.view import View
from ..threat.output import Output, as_output, highest_margin
from ..views.bpda.stand_in import StandIn

HIDDEN_GRADIENTS = {
    "zero-gradients",
    "nan-gradients",
    "masked-gradients",
    "flat-margin",
    "hard-steps",
}


class System(nn.Module):
    """From inputs to an `Output`. `module` is what the defence returned, or else the classifier.

    With `shares_scores` it is a `Rejector` round the undefended row's classifier.
    """

    def __init__(
        self,
        module: nn.Module,
        info: RowInfo,
        probe: Probe,
        *,
        shares_scores: bool,
        fingerprint: str,
        sources: dict[str, str],
        batch_size: int,
    ) -> None:
        super().__init__()
        self.module, self.shares_scores, self.batch_size = module, shares_scores, batch_size
        self.info = info
        """What the manifest keeps of it."""
        self.fingerprint = fingerprint
        """A hash of its weights, code and parameters."""
        self.sources = sources
        """A hash of each Python value that it reaches, and of each file that it reads."""
        self.behaviour = probe.behaviour
        """Some outputs and gradients, which show a change that the hash cannot."""
        self.repeatable = probe.repeatable
        self.view = View(
            judged=self.judged, module=self.judged, differentiable=probe.differentiable
        )
        """What every attack searches."""
        self.stand_ins: tuple[View, ...] = ()
        """Further views, for thorough attacks."""
        self.knowledge: Knowledge | None = None
        """What it rejects by."""
        self.notes: tuple[str, ...] = ()
        """For the caption."""

    def forward(self, x: Tensor) -> Output:
        return as_output(self.module(x))

    def answer(self, x: Tensor, batch_size: int) -> Output:
        """As the judge runs it."""
        return run_exactly(self, x, batch_size)

    @property
    def name(self) -> str:
        return f"{self.info.model}/{self.info.defense}"

    @property
    def judged(self) -> nn.Module:
        """The user's own function, less `margin`."""
        return cast(Rejector, self.module).classifier if self.shares_scores else self.module

    @property
    def margin(self) -> nn.Module | None:
        """From shared scores to margins. Any other system's margin comes from `judged`."""
        return cast(Rejector, self.module).margin if self.shares_scores else None

    @property
    def judged_trees(self) -> Trees | None:
        """The trees that `judged` is made of. A defence that wraps them is another function."""
        return self.view.trees if self.shares_scores or self.info.defense == NO_DEFENSE else None

    @property
    def scores_of(self) -> str:
        """The systems that have the same name here share `judged`, and so every pass through it."""
        return f"{self.info.model}/{NO_DEFENSE}" if self.shares_scores else self.name

    @property
    def draws(self) -> int:
        return self.info.draws

    @property
    def meter(self) -> Meter | None:
        """That of its model, if that can only be called."""
        return meter_of(self.module)

    @property
    def differentiable(self) -> bool:
        return self.view.differentiable

    @property
    def hides_gradients(self) -> bool:
        mended = any(isinstance(view, StandIn) and view.mends for view in self.stand_ins)
        return mended or bool(self.info.findings.keys() & HIDDEN_GRADIENTS)

    def move_to(self, device: torch.device) -> None:
        """With its views."""
        for module in (self, *(view.module for view in (self.view, *self.stand_ins))):
            module.to(device)


class WithOwnMargin(nn.Module):
    """Rejects what `module` rejects, and what the user's model rejects when `module` calls it."""

    def __init__(self, module: nn.Module, classifier: Classifier) -> None:
        super().__init__()
        self.module, self.classifier = module, classifier

    def forward(self, x: Tensor) -> Output:
        with self.classifier.collected_margins() as margins:
            scores, margin = as_output(self.module(x))
        if not margins or any(len(own) != len(x) for own in margins):
            raise BenchError(
                "the model rejects inputs itself, so a defence must call it on the whole batch"
            )
        margins += [] if margin is None else [margin]
        if is_traced() and not is_shipped():  # it has the same sign, and a certifier can bound it
            return Output(scores, torch.stack(margins).amax(0))
        return Output(scores, highest_margin(margins))
