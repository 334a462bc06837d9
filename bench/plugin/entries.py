"""The kinds of entry that a plugin can register. `Search` stands beside `Problem`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from ..entry import Entry
from ..errors import BenchError

if TYPE_CHECKING:
    from torch import Tensor, nn

    from ..data.dataset import Dataset
    from ..data.model_card import ModelCard
    from ..data.pipeline_schema import Schema
    from ..search.claim import Certificates, Claim
    from ..search.problem import Problem
    from ..search.trees import Trees
    from ..threat.ball import Ball
    from .loaded import Loaded
    from .setups import CardSetup, DefenseSetup, LoaderSetup, ModelSetup, TaskSetup


@dataclass(frozen=True, kw_only=True)
class Norm(Entry):
    ball: "type[Ball]"
    supports: tuple[str, ...] = ("bounds",)
    """The flags that it works under: "bounds", "features"."""
    replaceable: bool = False
    """Whether another plugin's norm of this name takes its place, with a warning."""

    def __post_init__(self) -> None:
        if not (isinstance(self.ball, type) and hasattr(self.ball, "origin_of")):
            raise BenchError(f"The ball of the norm {self.name} must be a subclass of bench.Ball.")
        lacking = sorted(self.ball.__abstractmethods__)
        lacking += [] if hasattr(self.ball, "norm") else [f'norm = "{self.name}"']
        if lacking:
            raise BenchError(f"The class {self.ball.__name__} must define {' and '.join(lacking)}.")


@dataclass(frozen=True, kw_only=True)
class Attack(Entry):
    run: "Callable[[Problem], Tensor]"
    """Proposes one input for each sample of the problem. The judge decides what they achieve."""
    norms: tuple[str, ...] = ("l2", "linf")
    """Empty for an attack that works in any norm."""
    supports: tuple[str, ...] = ()
    """The flags that it works under, of "bounds", "features" and "target"."""
    minimal: bool = False
    """Whether it seeks the nearest evasion, however far. It then runs once for all radii."""
    gradients: bool = True
    single_label: bool = False
    """Whether it needs main labels that exclude each other."""
    min_classes: int = 1
    aware: bool = False
    """Whether it is shown the margin. A blind attack runs once for rows that share scores."""
    pools: bool = False
    """Whether what it does to one sample depends on the others. It then gets fixed blocks."""
    transfers: bool = True
    """Whether it is also run on the surrogate."""
    in_all: bool = True
    """Whether `--attack all` includes it. False for another library's copy of an attack."""
    thorough: bool = False
    """Whether it is strong enough against any defence for a worst case to rest on it."""
    column: bool = True
    """Whether tables show its own accuracy. If not, it only adds to the worst case."""
    races: bool = False
    """Whether it runs `problem.searches`, those that `--search` names."""
    rations: bool = False
    """Whether it plans for `problem.target.queries_left`. Any other is cut off at that limit, so
    it does not count as thorough there."""
    goal: Literal["evasion", "rejection", "least-margin"] = "evasion"
    """The last two run white-box on the rows that reject, and fill no column. A "rejection" attack
    runs with `--answer-within`, on a problem whose last class stands for a rejection. A
    "least-margin" attack returns the wrong answer with the least margin, for the ROC curve."""

    def __post_init__(self) -> None:
        if self.goal != "evasion" and (self.minimal or not self.aware):
            raise BenchError(
                f"With its goal, the attack {self.name} must be aware and not minimal."
            )


@dataclass(frozen=True, kw_only=True)
class Certifier(Entry):
    run: "Callable[[Claim], Certificates]"
    """Says for which samples the claim holds, or raises `NotApplicable`."""
    norms: tuple[str, ...] = ("l2", "linf")
    supports: tuple[str, ...] = ()
    """As for an attack."""
    norms_on_tables: tuple[str, ...] = ()
    """More norms, in which it works only with `--features`."""
    takes: "Callable[[nn.Module, Tensor], bool] | None" = None
    """Whether `run` would apply to a model, given one input. Every run asks, so it must be quick.

    A report advises `--certify` only where a certifier says yes.
    """
    serves: "Callable[[nn.Module, Trees | None], bool] | None" = None
    """For a certifier of one kind of system: whether a claim's `model` and `trees` are of it.

    It is left out of the other rows, and their notes do not mention it.
    """
    failure_probability: Callable[[Any], float] | None = None
    """For a statistical certifier: from its parameters, the chance that a sample is certified at
    any radius that it does not hold. That covers all claims with one `seed` together."""
    largest_radii: "Callable[[Claim], Tensor] | None" = None
    """[B]: the radius below which each sample holds, or 0. It takes the place of a bisection."""


@dataclass(frozen=True, kw_only=True)
class Defense(Entry):
    fit: "Callable[[DefenseSetup], nn.Module]"
    """Returns a module from inputs to scores, or to `Output(scores, margin)`."""
    needs_knowledge: bool = False
    needs_data: bool = True
    """Whether `fit` reads samples. Without validation data, some test samples are then held out."""
    replaces_head: bool = False
    """Whether it discards the last layer. It then skips a model whose `twin` is in the run."""
    in_all: bool = True
    """Whether `--defense all` includes it."""
    rival: str = ""
    """A defence to compare it with. A star marks each figure that beats all the rival's."""
    noise: str = ""
    """For a `Vote`: the parameter that is its σ. `bench harden` then trains with that noise."""


@dataclass(frozen=True, kw_only=True)
class Model(Entry):
    build: "Callable[[ModelSetup], nn.Module]"
    """Returns a module from inputs in `setup.dataset.domain` to logits, before training."""
    train: "Callable[[nn.Module, ModelSetup], None] | None" = None
    """Trains that module in place. The host caches the weights."""
    twin: str = ""
    """The model that is trained the same way but without knowledge, if this one uses knowledge."""
    surrogate: str = ""
    """The plain model of this architecture, if it is not this one. Transfer attacks run on it."""
    weights_advice: str = ""
    """What to try when a checkpoint does not fit."""
    card: "Callable[[CardSetup], ModelCard | None] | None" = None
    """For a published model. It is asked before the user's own data is read."""


@dataclass(frozen=True, kw_only=True)
class Loader(Entry):
    accepts: Callable[[Any], bool]
    """Whether it reads this source. It is asked about every model, so it imports nothing heavy.

    A source is the text after `--model`, or any object that `bench.evaluate` is given or that
    `FILE.py:FUNCTION` returns. A `torch.nn.Module` that no loader accepts is used as it is.
    With `missing` set, an accepted source is refused with that advice.
    """
    load: "Callable[[LoaderSetup], Loaded]"
    """Raises `BenchError`, with the cause and the fix, for a source that it cannot use."""
    card: "Callable[[CardSetup], ModelCard | None] | None" = None
    """As for a model."""
    schema: "Callable[[Any], Schema] | None" = None
    """What a source that it accepted says of its columns. It is asked before the data is read.

    Its models then get missing values, and the user's own values from the domain's `frame` or
    `array`.
    """


@dataclass(frozen=True, kw_only=True)
class Task(Entry):
    load: "Callable[[TaskSetup], Dataset]"
    default: bool = False
    """Whether a run without `--task` and `--data` uses it. The first such task wins."""


@dataclass(frozen=True, kw_only=True)
class Experiment(Entry):
    run: Callable[[Any], str]
    """Takes a `bench.ExperimentSetup`, writes to its `out`, and returns findings as Markdown."""
    seconds: Callable[[Any], float] | None = None
    """Takes the same, and estimates how long `run` takes on one core or GPU."""
    in_all: tuple[str, ...] = ("",)
    """The variants that `bench reproduce all` runs. Give () for a part of another experiment."""
    takes_defenses: bool = False
    """Whether it reads `setup.added_defenses()`. Any other experiment refuses `--defense`."""
