"""Finds installed fonts for the letters that matplotlib's own lacks."""

import unicodedata
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from ..markup import code_points

_OWN = "DejaVu Sans"


def fit_fonts(figure: Figure) -> set[str]:
    """Returns the letters that no font has, and writes their code points in their place."""
    texts, own = figure.findobj(Text), _letters(font_manager.findfont(_OWN)) | {"\n"}
    families, missing = [_OWN], {char for text in texts for char in text.get_text()} - own
    for path in _installed() if missing else ():
        if found := missing & _letters(path):
            font_manager.fontManager.addfont(path)  # its own list is as old as its cache
            families.append(font_manager.get_font(path).family_name)
            if not (missing := missing - found):
                break
    spelled = {ord(char): f"<{code_points(char)}>" for char in missing}
    for text in texts:
        if not own.issuperset(text.get_text()):
            # Many such fonts have one weight, and matplotlib complains if asked for another.
            text.set(fontfamily=families, weight="normal", text=text.get_text().translate(spelled))
    return {char for char in missing if char.isprintable()}


def font_note(missing: set[str]) -> str:
    scripts = sorted({unicodedata.name(char, "UNNAMED").split()[0] for char in missing})
    names = ", ".join(script if script == "CJK" else script.title() for script in scripts)
    return (
        f"Figures show code points for letters that no installed font has. Install one for {names},"
        " such as Noto Sans."
    )


def _installed() -> list[str]:
    """Upright sans-serif faces first. Their files have the shortest names."""
    return sorted(font_manager.findSystemFonts(), key=lambda p: ("Sans" not in p, len(p), p))


@cache
def _letters(path: str) -> frozenset[str]:
    with suppress(OSError, RuntimeError):  # matplotlib cannot draw with a font of bitmaps
        font = font_manager.get_font(path)
        return frozenset(map(chr, font.get_charmap() if font.scalable else ()))
    return frozenset()
