"""A threat in everyday words, such as "change every pixel by up to one grey level in 255"."""

import math

from ..evidence.manifest import Manifest
from .adversarial_examples import has_images

_GREY_LEVELS = 255


def attacker(manifest: Manifest, eps: float) -> str:
    """A noun phrase: "an attacker who may …"."""
    target = manifest.protocol["target"]
    wants = "" if target is None else f"wants the answer “{target}” and "
    if manifest.query_budget:
        wants += f"has {manifest.budget_text} and "
    return f"an attacker who {wants}may {allowance(manifest, eps)}"


def allowance(manifest: Manifest, eps: float) -> str:
    """What follows "may". Where a plugin's norm has no words, its ε stays as it is."""
    if words := manifest.norm.in_plain_units(eps):
        return f"change an input by {words}"
    if manifest.protocol["features"]:
        known = _of_features(manifest.protocol["norm"], eps)
        known = known and f"{known}, as far as the features file allows"
    else:
        known = _of_arrays(manifest, eps)
    return known or f"make a change of up to {manifest.radius_text(eps)} in {manifest.norm.title}"


def _of_features(norm: str, eps: float) -> str:
    share = f"{_number(100 * eps)}%"
    categories = " (a changed category counts as 100%)" if eps >= 1 else ", but no category"
    return {
        "linf": f"change every feature by up to {share} of its range{categories}",
        "l2": f"change one feature by {share} of its range or several by less{categories}",
        "l1": f"change the features by a total of {share} of their ranges{categories}",
        "l0": f"change any {_counted(math.floor(eps), 'feature')}",
    }.get(norm, "")


def _of_arrays(manifest: Manifest, eps: float) -> str:
    norm, image, whole = manifest.protocol["norm"], has_images(manifest), math.floor(eps)
    value = "pixel" if image else "value"
    if norm == "l0":
        # All channels of a position count once.
        noun = "position" if len(manifest.input_shape) > 2 and not image else value
        return f"replace any {_counted(whole, noun)}"
    if norm == "patch":
        return f"replace any one square of {whole}×{whole} pixels"
    size = math.prod(manifest.input_shape)
    spread = {"linf": 1, "l2": math.sqrt(size), "l1": size}.get(norm)
    if spread is None:
        return ""
    amount = _amount(manifest, eps / spread, image)
    if norm == "linf":
        return f"change every {value} by up to {amount}"
    return f"change every {value} by {amount}, or fewer {value}s by more"


def _amount(manifest: Manifest, change: float, image: bool) -> str:
    widths = {high - low for low, high in manifest.protocol["bounds"]}
    # Of channels with other ranges, the widest is where the attacker can do least.
    share = change / max(widths)
    uneven = " (more in some channels)" if len(widths) > 1 else ""
    if not image:
        return f"{_number(change)}, which is {_number(100 * share)}% of its range{uneven}"
    steps = (manifest.protocol["levels"] or _GREY_LEVELS + 1) - 1
    return f"{_counted(share * steps, 'grey level')} in {steps}{uneven}"


def _counted(count: float, noun: str) -> str:
    return f"one {noun}" if _number(count) == "1" else f"{_number(count)} {noun}s"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 999.5 else f"{value:.3g}"
