from types import SimpleNamespace

import pytest

from bench.evidence.manifest import NormInfo
from bench.report.plain_units import attacker


def manifest(norm, shape=(3, 4, 4), **changes):
    protocol = {"norm": norm, "bounds": [[0, 1]], "levels": None, "features": None, "target": None}
    return SimpleNamespace(
        protocol=protocol | changes,
        input_shape=list(shape),
        rows=[SimpleNamespace(signature=None)],
        norm=NormInfo(title=norm, whole=1, slack=0),
        radius_text=str,
        query_budget=None,
    )


TABLE = {"shape": (5,), "bounds": None, "features": {"order": ["a"]}}


@pytest.mark.parametrize(
    ("run", "eps", "words"),
    [
        (manifest("linf"), 1 / 255, "may change every pixel by up to one grey level in 255"),
        (manifest("linf", bounds=[[0, 255]]), 8, "up to 8 grey levels in 255"),
        (manifest("linf", bounds=[[-1, 1]]), 8 / 255, "up to 4 grey levels in 255"),
        (manifest("linf", levels=17), 1 / 8, "up to 2 grey levels in 16"),
        (manifest("linf", bounds=[[0, 1], [0, 2], [0, 1]]), 2 / 255, "one grey level in 255 (more"),
        (manifest("linf", (9,), bounds=[[0, 7]]), 0.35, "value by up to 0.35, which is 5% of its"),
        (manifest("l2", (1, 4, 4)), 8 / 255, "pixel by 2 grey levels in 255, or fewer pixels by"),
        (manifest("l1", (1, 4, 4)), 48 / 255, "pixel by 3 grey levels in 255, or fewer pixels by"),
        (manifest("l0"), 1, "may replace any one pixel"),
        (manifest("l0", (9,)), 2.5, "may replace any 2 values"),
        (manifest("patch", target="cat"), 3, "“cat” and may replace any one square of 3×3 pixels"),
        (manifest("linf", **TABLE), 0.1, "feature by up to 10% of its range, but no category"),
        (manifest("l1", **TABLE), 1.2, "120% of their ranges (a changed category counts as 100%)"),
        (manifest("l0", **TABLE), 2, "any 2 features, as far as the features file allows"),
        (manifest("l4"), 0.5, "may make a change of up to 0.5 in l4"),
    ],
)
def test_a_threat_is_told_in_the_units_of_its_inputs(run, eps, words):
    assert words in attacker(run, eps)
