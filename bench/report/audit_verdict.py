"""What `bench audit` found, and its verdict."""

from collections import Counter
from dataclasses import dataclass, field

from ..evidence.statistics import interval
from .markup import printable

_BAR = 95
"""The percentage that Zimmermann et al. ask for."""
_FEWEST = 10
_MOST_GUESSED = 0.75


@dataclass(frozen=True)
class AuditLine:
    """One row at one ε. The counts are of samples."""

    title: str
    eps: float
    planted: int = 0
    found: int = 0
    guessed: int = 0
    obstacles: Counter[str] = field(default_factory=Counter)
    """Why nothing could be planted, for the samples that are right when clean."""
    impossible: str = ""
    """Why nothing could be planted for any."""

    @property
    def verdict(self) -> str:
        if self.planted < _FEWEST:
            return "not built"
        if 100 * self.found < _BAR * self.planted:
            return "fails"
        return "too easy" if self.guessed > _MOST_GUESSED * self.planted else "passes"

    @property
    def cells(self) -> list[str]:
        shares = ["–", "–"]
        if self.planted:
            low, high = interval(self.found, self.planted)
            found, guessed = (100 * count / self.planted for count in (self.found, self.guessed))
            shares = [f"{found:.1f} ({low:.1f}–{high:.1f})", f"{guessed:.1f}"]
        return [printable(self.title), f"{self.eps:.4g}", str(self.planted), *shares, self.verdict]

    @property
    def remarks(self) -> list[str]:
        advice = {
            "fails": f"the attacks missed {self.planted - self.found} of {self.planted} evasions "
            "that exist, so a run's figure may be too high. Try another --attack or --budget",
            "too easy": "random guessing finds most of them too, so this says little",
            "not built": self.impossible
            or f"a verdict needs {_FEWEST} planted evasions"
            + ("" if self.obstacles.total() > self.planted else ". Raise --samples"),
        }
        left_out = [f"{count} left out, as {why}" for why, count in self.obstacles.most_common()]
        remarks = filter(None, [advice.get(self.verdict), *left_out])
        return [f"{self.title} at ε = {self.eps:.4g}: {remark}." for remark in remarks]


@dataclass(frozen=True)
class Audit:
    norm: str
    attacks: list[str]
    lines: list[AuditLine]
    notes: list[str]

    @property
    def passed(self) -> bool:
        return all(line.verdict == "passes" for line in self.lines)

    def as_text(self) -> str:
        table = [["Model", "ε", "Planted", "Found", "By guessing", "Verdict"]]
        table += [line.cells for line in self.lines]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        rows = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
        caption = (
            f"Planted evasions found by {', '.join(self.attacks)} in {self.norm}, in percent with "
            f"95% intervals. A row passes from {_BAR}%."
        )
        remarks = [remark for line in self.lines for remark in line.remarks]
        return "\n".join([*rows, "", *map(printable, [caption, *remarks, *self.notes])])
