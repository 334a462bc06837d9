"""Picks the adversarial examples to show: those of Figs. 9 and 10 of Melacci et al."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

import numpy as np
import pandas as pd
import torch

from ..data.domain import Domain
from ..evidence.cells import OK, Cell, Key, clean_key, of_row
from ..evidence.manifest import THREATS, Manifest, RowInfo
from ..storage.run_folder import RunFolder
from .finished_run import Run
from .table import THREAT_TITLES, middle_radius

_EACH = 4
_GROUPS = {
    "evaded": ("supervision_loss", "Evaded, with the highest supervision loss"),
    "rejected": ("constraint_loss", "Rejected, with the highest constraint loss"),
}


@dataclass(frozen=True)
class Example:
    index: int
    name: str
    """Its file's, or else its number."""
    truth: str
    answer: str
    distance: float
    constraint_loss: float
    rules: list[str]
    image: np.ndarray
    """[height, width] or [height, width, 3], from 0 at the lower bound to 1 at the upper."""
    original: np.ndarray | None
    """The first release kept none."""


def has_images(manifest: Manifest) -> bool:
    shape = manifest.input_shape
    if len(shape) not in (2, 3) or manifest.protocol["features"]:
        return False
    return _domain(manifest).as_image(torch.empty(1, *shape)).shape[1] in (1, 3)


def _domain(manifest: Manifest) -> Domain:
    signature = manifest.rows[0].signature
    bounds = tuple(map(tuple, manifest.protocol["bounds"]))
    return Domain(bounds, channels=signature.channels if signature else None)


def attacked_cells(result: Run, row: RowInfo) -> dict[str, Cell]:
    """The row's finished cells at the run's middle ε, and a minimal attack's, by title."""
    eps, found = middle_radius(result.manifest), {}
    for threat in THREATS:
        for attack in result.manifest.attacks:
            radius = inf if attack.minimal else eps
            cell = result.cells.get(Key(row.model, row.defense, threat, attack.name, radius))
            if cell is not None and cell.status == OK:
                title = attack.title if attack.column else f"{attack.title} search"
                if attack.minimal:
                    title += ", any ε"
                found[f"{THREAT_TITLES[threat]}: {title}"] = cell
    return found


def gallery_of(result: Run, row: RowInfo) -> dict[str, list[Example]]:
    """By heading. Empty unless the inputs are images and the run kept them."""
    if result.folder is None or not has_images(result.manifest):
        return {}
    # The paper shows those of a gradient attack that is blind to rejection.
    blind = {a.name for a in result.manifest.attacks if a.gradients and not a.aware}
    cells = sorted(attacked_cells(result, row).items(), key=lambda c: c[1].key.attack not in blind)
    gallery = {}
    for outcome, (loss, heading) in _GROUPS.items():
        for title, cell in cells:
            if shown := list(_examples(result, RunFolder(result.folder), row, cell, outcome, loss)):
                gallery[f"{heading} ({title})"] = shown
                break
    return gallery


def evaded_files(result: Run, row: RowInfo) -> pd.DataFrame:
    """The lines of `samples` with a file's name that an attack made wrong, the nearest first."""
    samples, eps = of_row(result.samples, row), middle_radius(result.manifest)
    lost = (samples["clean"] == "correct") & (samples["evaded_at"] <= eps)
    return samples[lost & samples["name"].notna()].sort_values("evaded_at", kind="stable")


def _examples(
    result: Run, folder: RunFolder, row: RowInfo, cell: Cell, outcome: str, loss: str
) -> Iterator[Example]:
    """Only of samples that were correct when clean, so that the attack is the cause."""
    manifest, clean = result.manifest, result.cells[clean_key(row)]
    if clean.status != OK:
        return
    of_samples = {name: clean.records[name].to_numpy() for name in ("truth", "name")}
    records = cell.records.assign(**of_samples)[clean.counted]
    records = records[records["outcome"] == outcome].nlargest(_EACH, loss)
    indices = records["index"].tolist()
    images = folder.examples(f"{row.model}/{row.defense}", *cell.key[2:], indices)
    originals = folder.originals(indices) if images else {}

    def names(vector: np.ndarray) -> str:
        return ", ".join(manifest.labels[at] for at in manifest.main if vector[at] == 1)

    for record in records[records["index"].isin(images)].to_dict("records"):
        index, rules = record["index"], record["broken_rules"]
        yield Example(
            index,
            record["name"] if isinstance(record["name"], str) else f"Sample {index}",
            names(np.frombuffer(record["truth"], np.int8)) or "no class",
            names(np.unpackbits(np.frombuffer(record["predicted"], np.uint8))) or "no class",
            record["distance"],
            record["constraint_loss"],
            rules.splitlines() if pd.notna(rules) else [],
            _shades(images[index], manifest),
            _shades(originals[index], manifest) if index in originals else None,
        )


def _shades(example: np.ndarray, manifest: Manifest) -> np.ndarray:
    domain, x = _domain(manifest), torch.tensor(example)[None]
    scaled = ((x - domain.limits(x)[0]) / domain.width(x)).clamp(0, 1)
    return domain.as_image(scaled)[0].permute(1, 2, 0).squeeze(2).numpy()
