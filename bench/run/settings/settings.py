"""A run's settings. Each is declared once here, as a flag, a TOML key and a Python keyword."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Final, Literal, TypeVar, get_args, get_origin

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ...errors import BenchError, suggest
from .parsing import (
    parse_bounds,
    parse_list,
    parse_radii,
    parse_scalar,
    parse_seeds,
    parse_share,
    parse_shares,
    parse_word,
    parse_words,
)

M = TypeVar("M", bound=BaseModel)

MINED: Final = "mined"
"""As the setting `rules`, this text is no file. `./mined` is one."""
_SPELLINGS = {
    "defence": "defense",
    "defenses": "defense",
    "defences": "defense",
    "attacks": "attack",
    "searches": "search",
    "models": "model",
    "threats": "threat",
    "plugins": "plugin",
    "epsilon": "eps",
    "seeds": "seed",
    "surrogates": "surrogate",
}

_Word = BeforeValidator(parse_word)
Names = Annotated[tuple[str, ...], BeforeValidator(parse_list)]
Paths = Annotated[tuple[Path, ...], BeforeValidator(parse_list)]
Radii = Annotated[tuple[float, ...], BeforeValidator(parse_radii)]
Bounds = Annotated[tuple[tuple[float, float], ...], BeforeValidator(parse_bounds)]
Threats = Annotated[tuple[Literal["white-box", "transfer"], ...], BeforeValidator(parse_words)]
Count = Annotated[int, Field(ge=1)]
Seeds = Annotated[tuple[Annotated[int, Field(ge=0, lt=2**31)], ...], BeforeValidator(parse_seeds)]
Rates = Annotated[tuple[Annotated[float, Field(lt=1)], ...], BeforeValidator(parse_shares)]
Share = Annotated[float, Field(le=1), BeforeValidator(parse_share)]
Output = Annotated[str, BeforeValidator(lambda value: str(value).strip())]


def _installed(formats: tuple[str, ...]) -> tuple[str, ...]:
    """Checked here, so that no command trains or attacks before it finds out."""
    packages = ("onnx", "onnxruntime", "onnxscript") if "onnx" in formats else ()
    if missing := [name for name in packages if find_spec(name) is None]:
        raise ValueError(f"ONNX needs more packages. Run: pip install {' '.join(missing)}")
    return formats


Formats = Annotated[
    tuple[Literal["onnx", "pt2"], ...], BeforeValidator(parse_words), AfterValidator(_installed)
]


def _flag(metavar: str, help: str, default: Any = None, **rules: Any) -> Any:
    """A setting that the commands offer as an option. `--help` adds a plain default itself."""
    return Field(default, title=metavar, description=help, **rules)


class Settings(BaseModel):
    """None means "as the task says". The order is that of `bench run --help`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    task: str | None = _flag("NAME", "A registered task. [default: digits]")
    data: Path | None = _flag(
        "<path>", "The task's folder, or your own data: an .npz, class folders, or a CSV of images."
    )
    rules: Literal["mined"] | Path | None = _flag(
        "<path>|mined", "A .rules or TPTP file, or rules mined from the training labels."
    )
    attributes: Path | None = _flag("FILE.csv", "Each class's attributes, to reject by.")
    compiler: Annotated[Literal["tnorm", "proof"], _Word] | None = _flag(
        "tnorm|proof", "How a .rules file becomes a loss."
    )
    model: Names | None = _flag(
        "NAME,…", "A model file, FILE.py:FUNCTION, a URL, or a name from bench list."
    )
    weights: Paths | None = _flag(
        "FILE[:KEY]", "A checkpoint for the model. Several give a row each."
    )
    trust_model: bool = _flag("", "Load a model file that could run code.", False)
    scores: Output | None = _flag("OUTPUT", "Which of the model's outputs holds the scores.")
    margin: Output | None = _flag("OUTPUT|none", "Which output rejects where it is above 0.")
    exclusive: bool | None = _flag(
        "", "The highest score wins, or each label has its own threshold."
    )
    channels: Annotated[Literal["first", "last"], _Word] | None = _flag(
        "first|last", "Where the inputs have their channel axis."
    )
    surrogate: Names | None = _flag("NAME,…", "The models that transfer attacks run on.")
    surrogate_weights: Paths | None = _flag("FILE[:KEY]", "A checkpoint for each.")
    defense: Names = _flag(
        "NAME,…", "Or all. A+B stacks two; NAME@0.2 has its own reject rate.", ("none",)
    )
    attack: Names = _flag(
        "NAME,…", "worst-case is the headline alone; minimal gives every ε.", ("all",)
    )
    search: Names = _flag("NAME,…", "Adds these to worst-case and adaptive.", ("none",))
    threat: Threats | None = _flag("white-box,transfer", "[default: both, given a surrogate]")
    norm: Annotated[str, _Word] | None = _flag(
        "NAME", "l2, linf, l1, l0, patch… [default: the task's]"
    )
    eps: Radii | None = _flag("0.5,8/255", "Radii, in the inputs' units.")
    target: Annotated[str | int, BeforeValidator(parse_scalar)] | None = _flag(
        "CLASS", "The only wrong answer that evades."
    )
    bounds: Bounds | None = _flag(
        "LOW,HIGH", "Of the inputs; or a pair for each channel. [default: 0,1]"
    )
    levels: int | None = _flag(
        "N", "The values that an input can take; 256 for 8 bits.", ge=2, le=2**16
    )
    features: Path | None = _flag("FILE.toml", "What the columns of a table in --data mean.")
    budget: Annotated[Literal["quick", "standard", "paper"], _Word] = _flag(
        "quick|standard|paper", "", "standard"
    )
    queries: Count | None = _flag(
        "N", "Only call the model, N times a sample in all. [default: 1000 for a URL]"
    )
    reject_rate: Rates = _flag(
        "R,…", "Share of clean validation data to reject. Several give a row each.", (0.1,)
    )
    answer_within: Share | None = _flag(
        "SHARE", "Also count a rejection within this share of ε as a failure."
    )
    certify: bool = _flag("", "Also give a lower bound beside each worst case.", False)
    draws: Count = _flag("N", "Passes that judge a randomised model.", 100)
    samples: Count | None = _flag("N", "Test samples to attack.")
    image_size: Count | None = _flag("N", "The side of the images, in pixels.")
    seed: Seeds = _flag("N,…", "For training and attacks. Several give a run each.", (0,))
    device: str | None = _flag("D", "cpu, cuda, cuda:1… [default: a GPU if any]")
    batch_size: Count | None = _flag("N", "[default: what fits]")
    workers: Count | None = _flag("N", "Processes on this machine, as for several GPUs.")
    scheduler: str | None = _flag("ADDRESS", "A Dask cluster.")
    keep_adversarial: bool = _flag("", "Save the examples as .npz files.", False)
    export: Formats | None = _flag("onnx,pt2", "Write each row as a file that runs without bench.")
    out: Path | None = _flag("DIR", "[default: runs/TASK]")
    overwrite: bool = _flag("", "Discard the run that is in DIR.", False)
    quiet: bool = _flag("", "Show no progress, only the table and warnings.", False, exclude=True)
    plugin: Paths | None = _flag("FILE.py", "A plugin that is not installed. Repeatable.")
    params: dict[str, dict[str, Any]] = {}
    """Each plugin's parameters by its name, from `--set`."""

    @property
    def only_seed(self) -> int:
        """For whatever works on one run."""
        if len(self.seed) > 1:
            seeds = ",".join(map(str, self.seed))
            raise BenchError(f"--seed {seeds}: only `bench run` takes several seeds. Give one.")
        return self.seed[0]


def types_of(name: str) -> set[Any]:
    """The types that make up a setting's, such as `tuple` and `Path` for `weights`."""
    types, pending = set(), [Settings.model_fields[name].annotation]
    while pending:
        annotation = pending.pop()
        types.add(get_origin(annotation) or annotation)
        pending += get_args(annotation)[: 1 if get_origin(annotation) is Annotated else None]
    return types


PATH_SETTINGS = tuple(name for name in Settings.model_fields if Path in types_of(name))
MODEL_SETTINGS = ("model", "surrogate")
"""These take a registered name or a file."""
NOT_AUDITED = {"threat", "surrogate", "surrogate_weights", "workers", "scheduler", "certify"}
NOT_AUDITED |= {"keep_adversarial", "export", "out", "overwrite", "target", "answer_within"}
NOT_AUDITED |= {"queries"}
"""A surrogate knows nothing of the last layer that an audit fits, and an audit stores nothing."""


def setting_name(typed: str) -> str:
    name = re.sub(r"[-\s]", "_", typed.strip().lstrip("-").lower())
    return _SPELLINGS.get(name, name)


def with_one_rule(values: dict[str, Any]) -> dict[str, Any]:
    """`multi_label` is the other side of the switch `exclusive`."""
    values = dict(values)
    if (multi_label := values.pop("multi_label", None)) is None:
        return values
    if not isinstance(multi_label, bool):
        raise BenchError(f"multi_label must be true or false, not {multi_label!r}.")
    if values.get("exclusive") == multi_label:
        raise BenchError("exclusive and multi_label contradict each other. Give one.")
    return values | {"exclusive": not multi_label}


def settings_from(values: dict[str, Any]) -> Settings:
    given = {setting_name(name): value for name, value in values.items() if value is not None}
    return validated(Settings, with_one_rule(given))


def validated(kind: type[M], given: dict[str, Any]) -> M:
    """Flags or keywords as that model, or else an error that names the flag."""
    for name, value in given.items():
        # As from a shell variable that is not set. The default would be a guess.
        if isinstance(value, str) and not value.strip():
            raise BenchError(f"--{name.replace('_', '-')} is empty. Give a value, or leave it out.")
    try:
        return kind(**given)
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        if first["type"] == "extra_forbidden":
            advice = suggest(name, kind.model_fields)
            raise BenchError(f"There is no setting '{name}'. {advice}") from error
        cause = first["msg"].removeprefix("Value error, ")
        raise BenchError(f"--{name.replace('_', '-')} {first['input']}: {cause}.") from error
