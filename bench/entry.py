"""What every entry that a plugin registers has: a name, a version and typed parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel, ConfigDict


class Params(BaseModel):
    """Subclass this to give an entry typed parameters, each with a default."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


@dataclass(frozen=True, kw_only=True)
class Entry:
    name: str
    """What users type: lower case, without commas or colons."""
    version: str = "1"
    summary: str = ""
    """One line for `bench list`."""
    title: str = ""
    """How tables show it, if not by its name."""
    params: type[Params] = Params
    missing: str = ""
    """What to install, if the entry cannot be used here."""
    variant: Callable[[str], Self] | None = None
    """Makes the entry that `name:ARGUMENT` stands for. Such a family runs only by that name."""
    default_variant: str = ""
    """The argument that a family's bare name stands for, if any."""
    recognises: Callable[[str], bool] | None = None
    """Whether a name that nothing has registered is one of this family's arguments."""
