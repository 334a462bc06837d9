"""A row's adversarial examples as one figure, for print."""

from collections.abc import Iterator
from textwrap import fill

import numpy as np
from matplotlib.figure import Figure

from ...cache.atomic_files import file_name
from ..adversarial_examples import Example, gallery_of
from ..finished_run import Run
from ..table import middle_radius, threat_text
from .drawing import Drawing
from .loss_scatter import featured_rows

_TEXT_WIDTH = 32


def examples(result: Run) -> Iterator[Drawing]:
    threat = threat_text(result.manifest, middle_radius(result.manifest))
    for row in featured_rows(result):
        if gallery := gallery_of(result, row):
            name = file_name("examples", row.model, row.defense)
            title = f"{row.title}: adversarial examples"
            yield Drawing(name, title, f"{threat}.", _drawn(gallery), on_page=False)


def _drawn(gallery: dict[str, list[Example]]) -> Figure:
    texts = {heading: list(map(_description, shown)) for heading, shown in gallery.items()}
    heights = [1.9 + 0.15 * max(text.count("\n") + 1 for text in group) for group in texts.values()]
    figure, top = Figure((9, sum(heights))), sum(heights)
    inches = figure.dpi_scale_trans
    for (heading, shown), height in zip(gallery.items(), heights, strict=True):
        figure.text(0.1, top - 0.1, heading, weight="bold", va="top", transform=inches)
        for place, (example, text) in enumerate(zip(shown, texts[heading], strict=True)):
            box = (0.1 + 2.22 * place, top - 1.75, 1.4, 1.4)
            panel = figure.add_axes(tuple(np.divide(box, (9, sum(heights)) * 2)), anchor="SW")
            panel.imshow(example.image, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
            panel.set_axis_off()
            panel.text(0, -0.05, text, size=8, va="top", transform=panel.transAxes)
        top -= height
    return figure


def _description(example: Example) -> str:
    lines = [f"{example.name}: {example.truth} → {example.answer}"]
    if example.constraint_loss >= 0:
        lines.append(f"φ = {example.constraint_loss:.3g}")
    lines += [f"✗ {rule}" for rule in example.rules]
    return "\n".join(
        fill(line, _TEXT_WIDTH, subsequent_indent="   ", max_lines=4, placeholder=" …")
        for line in lines
    )
