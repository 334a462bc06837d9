"""Adversarial examples and the rules that they break: Figs. 9 and 10 of Melacci et al."""

from collections.abc import Iterator
from textwrap import fill, shorten

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

from ...cache.files import file_name
from ...data.domain import Domain
from ...evidence.cells import Cell, clean_key
from ...evidence.manifest import Manifest, RowInfo
from ...storage.run_folder import RunFolder
from ..result import Result
from ..table import threat_text
from .losses import attacked_cells, featured_rows
from .style import Drawing

_EACH = 4
_TEXT_WIDTH = 32
_GROUPS = {
    "evaded": ("supervision_loss", "Evaded, with the highest supervision loss"),
    "rejected": ("constraint_loss", "Rejected, with the highest constraint loss"),
}


def examples(result: Result) -> Iterator[Drawing]:
    """Nothing unless the inputs are images and the run kept them."""
    shape = result.manifest.input_shape
    channels = Domain().as_image(torch.empty(1, *shape)).shape[1] if len(shape) in (2, 3) else 0
    if result.folder is None or channels not in (1, 3):
        return
    for row in featured_rows(result):
        cells = attacked_cells(result, row)
        # The paper shows those of a gradient attack that is blind to rejection.
        blind = {a.name for a in result.manifest.attacks if a.gradients and not a.aware}
        for title in sorted(cells, key=lambda title: cells[title].key.attack not in blind):
            key, chosen = cells[title].key, _extremes(cells[title], result.cells[clean_key(row)])
            indices = [index for records in chosen.values() for index in records["index"]]
            images = RunFolder(result.folder).examples(
                f"{row.model}/{row.defense}", *key[2:], indices
            )
            if indices and images.keys() == set(indices):
                threat = threat_text(result.manifest, key.eps)
                yield _gallery(row, chosen, images, f"{title}, {threat}.", result.manifest)
                break


def _extremes(cell: Cell, clean: Cell) -> dict[str, pd.DataFrame]:
    """By heading. Only samples that were correct when clean, so that the attack is the cause."""
    records = cell.records.assign(truth=clean.records["truth"].to_numpy())[clean.counted]
    groups = {
        heading: records[records["outcome"] == outcome].nlargest(_EACH, loss)
        for outcome, (loss, heading) in _GROUPS.items()
    }
    return {heading: group for heading, group in groups.items() if len(group)}


def _gallery(
    row: RowInfo, chosen: dict[str, pd.DataFrame], images: dict[int, np.ndarray], caption: str,
    manifest: Manifest,
) -> Drawing:  # fmt: skip
    texts = {
        heading: [_description(record, manifest) for _, record in records.iterrows()]
        for heading, records in chosen.items()
    }
    heights = [1.9 + 0.15 * max(text.count("\n") + 1 for text in group) for group in texts.values()]
    figure, top = Figure((9, sum(heights))), sum(heights)
    inches = figure.dpi_scale_trans
    for (heading, records), height in zip(chosen.items(), heights, strict=True):
        figure.text(0.1, top - 0.1, heading, weight="bold", va="top", transform=inches)
        for place, (index, text) in enumerate(zip(records["index"], texts[heading], strict=True)):
            box = (0.1 + 2.22 * place, top - 1.75, 1.4, 1.4)
            panel = figure.add_axes(tuple(np.divide(box, (9, sum(heights)) * 2)), anchor="SW")
            image = _shades(images[index], manifest)
            panel.imshow(image, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
            panel.set_axis_off()
            panel.text(0, -0.05, text, size=8, va="top", transform=panel.transAxes)
        top -= height
    caption += " Each input was correct when clean. A rejected one lists the rules it breaks most."
    name = file_name("examples", row.model, row.defense)
    return Drawing(name, f"{row.title}: adversarial examples", caption, figure)


def _shades(example: np.ndarray, manifest: Manifest) -> np.ndarray:
    """[height, width] or [height, width, 3], from 0 at the lower bound to 1 at the upper."""
    domain, x = Domain(tuple(map(tuple, manifest.protocol["bounds"]))), torch.tensor(example)[None]
    scaled = ((x - domain.limits(x)[0]) / domain.width(x)).clamp(0, 1)
    return domain.as_image(scaled)[0].permute(1, 2, 0).squeeze(2).numpy()


def _description(record: pd.Series, manifest: Manifest) -> str:
    def names(vector: np.ndarray) -> str:
        true = [manifest.labels[label] for label in manifest.main if vector[label] == 1]
        return shorten(", ".join(true) or "no class", 2 * _TEXT_WIDTH, placeholder=" …")

    truth = np.frombuffer(record["truth"], np.int8)
    predicted = np.unpackbits(np.frombuffer(record["predicted"], np.uint8))
    lines = [f"Sample {record['index']}: {names(truth)} → {names(predicted)}"]
    if pd.notna(record["constraint_loss"]):
        lines.append(f"φ = {record['constraint_loss']:.3g}")
    if pd.notna(record["broken_rules"]):
        lines += [f"✗ {rule}" for rule in record["broken_rules"].splitlines()]
    return "\n".join(
        fill(line, _TEXT_WIDTH, subsequent_indent="   ", max_lines=3, placeholder=" …")
        for line in lines
    )
