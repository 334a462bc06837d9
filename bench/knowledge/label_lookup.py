"""Finds the label that a name in a rule or a theory stands for."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from ..errors import BenchError

INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\xad\x1a"))


def folded(name: str) -> str:
    """Normalises a name: `Aquarium fish` and `AQUARIUM_FISH` are one. `y(-1)` is not `y(1)`."""
    name = " ".join(unicodedata.normalize("NFKC", name.translate(INVISIBLE)).casefold().split())
    name = "".join(part.strip() for part in re.split("([(),])", name))
    return re.sub(r"(?<=\w)[\s_/-]+(?=\w)", "_", name)


def split_names(text: str) -> list[str]:
    """Splits at the commas outside brackets, so that `on(a, b)` is one name."""
    names = [""]
    for piece in text.split(","):
        if names[-1].count("(") > names[-1].count(")"):
            names[-1] += f",{piece}"
        else:
            names.append(piece)
    return [name.strip() for name in names if name.strip()]


class LabelIndex:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)
        self._by_folded: dict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(names):
            self._by_folded[folded(name)].append(index)

    def find(self, name: str) -> int | None:
        """The index of the label `name`. Exact spelling only breaks ties between similar labels."""
        alike = self._by_folded.get(folded(name), [])
        if len(alike) <= 1:
            return alike[0] if alike else None
        exact = [index for index in alike if self.names[index] == name]
        if len(exact) == 1:
            return exact[0]
        choices = " or ".join(f"'{self.names[index]}' (output {index})" for index in alike)
        raise BenchError(f"'{name}' could be {choices}. Give the labels distinct names.")
