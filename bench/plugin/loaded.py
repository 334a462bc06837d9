"""What a loader returns."""

from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor, nn

from ..data.domain import Domain
from ..model.signature import Signature
from ..search.trees import Trees


@dataclass(frozen=True, kw_only=True)
class Loaded:
    """A ready model. Its modules must survive `copy.deepcopy`, and cloudpickle for a cluster."""

    name: str
    """Its row in the table, unless the user names it."""
    judged: nn.Module
    """The model itself, from float32 inputs [B, ...] to logits or probabilities. It decides.

    It may return a `bench.Output`, or a dict or tuple of outputs among which the host chooses.
    """
    searched: nn.Module | None = None
    """The same function in torch, if `judged` is opaque. It gives gradients and certificates.

    The host compares the two. One that differs a little gives no certificates, and one that
    differs much is dropped. The table says so.
    """
    rough: bool = False
    """Whether `searched` is known to differ much, and is to be kept for its gradient even so."""
    trees: Trees | None = None
    """If it is made of decision trees. Thorough attacks then search their leaves."""
    classes: tuple[str, ...] = ()
    """The class of each output, if it knows them. The data's classes are matched to these."""
    signature: Signature = field(default_factory=Signature)
    """What else it says of itself, such as its decision rule."""
    bind: "Callable[[Signature], Loaded] | None" = None
    """Makes the final model once the signature is settled, if the loader needs to know that.

    What it returns gives the chosen scores alone, or a `bench.Output`.
    """
    scores_in: Callable[[Domain, Tensor], Tensor] | None = None
    """Its scores for a table in another layout, if `judged` turns inputs back into rows.

    It raises `BenchError` for a layout that the model cannot take.
    """
    digest: str = ""
    """A hash of whatever decides its answers and is not in `judged.state_dict()`."""
    notes: tuple[str, ...] = ()
    """Sentences for under the table."""
