"""Fills the HTML templates. Names from the user are escaped."""

from base64 import b64encode
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from ..table import MOST_LINES, for_readers

_LOSSLESS_UP_TO = 96


def rendered(template: str, **values: Any) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"picture": _picture, "for_readers": for_readers}
    environment.globals |= {"MOST_LINES": MOST_LINES, "difference": difference}
    return environment.get_template(f"{template}.html.jinja").render(**values)


def difference(image: np.ndarray, original: np.ndarray) -> tuple[np.ndarray, int]:
    """Grey where nothing changed, and the gain that makes the largest change plain to see."""
    gain = max(1, int(0.5 / (np.abs(image - original).max() or 0.5)))
    return (0.5 + gain * (image - original)).clip(0, 1), gain


def data_url(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{b64encode(content).decode()}"


def _picture(shades: np.ndarray) -> str:
    content, kind = BytesIO(), "png" if max(shades.shape) <= _LOSSLESS_UP_TO else "jpeg"
    Image.fromarray((255 * shades).round().astype(np.uint8)).save(content, kind, quality=85)
    return data_url(content.getvalue(), kind)
