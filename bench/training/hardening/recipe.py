"""The settings of hardening. Each is declared once here, as a flag and a Python keyword."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ...errors import BenchError

_OF_METHODS = {
    "attack_steps": ("pgd", "trades"),
    "train_search": ("pgd", "trades"),
    "beta": ("trades",),
    "sigma": ("noise",),
}
"""The settings that only some methods read."""


def _points(value: Any) -> Any:
    return value.strip().removesuffix("%") if isinstance(value, str) else value


_Lower = BeforeValidator(lambda value: str(value).strip().lower())
_Number = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Count = Annotated[int, Field(ge=1)]


class Recipe(BaseModel):
    """None means "as suits the model and the data". The order is that of `bench harden --help`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    method: Annotated[Literal["pgd", "trades", "noise"], _Lower] = Field(
        "pgd",
        title="pgd|trades|noise",
        description="What the model is trained on. It is noise for --defense smoothing.",
    )
    steps: _Count | None = Field(
        None, title="N", description="Training batches. [default: by the model's size]"
    )
    max_clean_drop: Annotated[_Number, Field(le=100), BeforeValidator(_points)] | None = Field(
        None, title="POINTS", description="The most clean validation accuracy to give up."
    )
    learning_rate: Annotated[_Positive, Field(le=1)] | None = Field(
        None,
        title="SHARE",
        description="How far a step moves each tensor, for its size. [default: 0.02 or less]",
    )
    train_batch: _Count = Field(32, title="N", description="Samples in each training step.")
    attack_steps: _Count = Field(3, title="N", description="Of the search in each training step.")
    train_search: Annotated[str, _Lower] = Field(
        "apgd", title="NAME", description="The search that finds the training examples."
    )
    beta: _Positive = Field(6.0, title="WEIGHT", description="Of TRADES' robustness term.")
    sigma: _Positive | None = Field(
        None, title="STD", description="Of the noise, in the inputs' units. [default: by ε]"
    )
    constraint_weight: _Number | None = Field(
        None, title="WEIGHT", description="Of the rules' loss. [default: 0.1, given rules]"
    )
    augment: Annotated[Literal["none", "shift", "flip", "both"], _Lower] | None = Field(
        None, title="none|shift|flip|both", description="[default: what the model is used to]"
    )
    batch_norm: Annotated[Literal["update", "freeze"], _Lower] | None = Field(
        None, title="update|freeze", description="Its statistics. [default: update]"
    )

    @model_validator(mode="after")
    def _refuse_unused(self) -> Self:
        for name, methods in _OF_METHODS.items():
            if name in self.model_fields_set and self.method not in methods:
                raise BenchError(
                    f"--{name.replace('_', '-')} does not apply to --method {self.method}. "
                    f"Leave it out, or give --method {methods[0]}."
                )
        return self
