"""A finished run, read from its records."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from ..errors import BenchError
from ..evidence.cells import ERROR, Cell, Key
from ..evidence.curves import curves_of
from ..evidence.diagnostics import Diagnostic, diagnose
from ..evidence.grid import cells_of
from ..evidence.manifest import Manifest
from ..evidence.samples import samples_of
from ..evidence.summary import summarise
from ..storage.evasions import kept_evasions
from ..storage.run_folder import RunFolder
from .layout import report_of
from .table import Report
from .terminal import terminal_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Result:
    """Public: `load`, the five data frames, `diagnostics`, `failed`, `folder`, `plot` and `str`."""

    records: pd.DataFrame
    """One line for each sample of each cell."""
    folder: Path | None
    manifest: Manifest
    _examples: pd.DataFrame | None = None

    @classmethod
    def load(cls, folder: Path | str) -> "Result":
        """The run that `bench run` wrote to `folder`."""
        stored = RunFolder(Path(folder))
        manifest = stored.manifest()
        return cls(stored.records(manifest), stored.path, manifest)

    @cached_property
    def samples(self) -> pd.DataFrame:
        """One line for each row and test sample, as in `samples.csv`."""
        return samples_of(self.records, self.manifest)

    @cached_property
    def cells(self) -> dict[Key, Cell]:
        return cells_of(self.records, self.samples, self.manifest)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One line for each cell, as in `summary.csv`."""
        return summarise(self.cells, self.manifest)

    @cached_property
    def curve(self) -> pd.DataFrame:
        """Each row's accuracy at every radius, as in `curve.csv`. Empty without `minimal`."""
        return curves_of(self.cells, self.manifest)

    @cached_property
    def examples(self) -> pd.DataFrame:
        """The lines of `samples` that an attack evaded, each with such an input in `x`."""
        if self._examples is not None:
            return self._examples
        if self.folder is None or not self.manifest.settings["keep_adversarial"]:
            raise BenchError("This run kept no examples. Run it with keep_adversarial=True.")
        return kept_evasions(RunFolder(self.folder), self.records, self.samples)

    @cached_property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return diagnose(self.records, self.samples, self.cells, self.manifest)

    @property
    def failed(self) -> bool:
        """Whether a cell has an error or has not finished."""
        in_records = self.records["error"].notna().any()
        return bool(in_records) or any(cell.status == ERROR for cell in self.cells.values())

    @cached_property
    def report(self) -> Report:
        return report_of(self.summary, self.cells, self.diagnostics, self.manifest)

    def plot(self) -> "Figure":
        """The worst case against ε: at every radius after `minimal`, and else at the run's own."""
        from .figures.curve import curve  # matplotlib is slow to import
        from .figures.fonts import fit_fonts, font_note
        from .figures.house import figure_style
        from .grouping import studies_of

        with figure_style():
            drawing = curve(*studies_of([self]))
            if drawing is None:
                raise BenchError(
                    "No row has a worst case to plot. Use the attack minimal or worst-case."
                )
            if missing := fit_fonts(drawing.figure):
                warnings.warn(font_note(missing), stacklevel=2)
        return drawing.figure

    def _repr_html_(self) -> str:
        from .page.templates import rendered

        return rendered("notebook", report=self.report)

    def __repr__(self) -> str:
        return terminal_text(self.report, width=100).plain
