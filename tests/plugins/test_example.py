"""The example's own tests, and its size. test_installation.py installs it."""

import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "plugins" / "example"
LINES_ON_A_SCREEN = 50


def test_its_own_tests_pass(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    defined = runpy.run_path(str(EXAMPLE / "tests" / "test_example.py"))
    tests = [function for name, function in defined.items() if name.startswith("test_")]
    assert tests
    for test in tests:
        test()


@pytest.mark.parametrize("part", ["attack", "defense", "norm", "search", "task"])
def test_each_part_fits_on_a_screen(part):
    source = (EXAMPLE / "bench_example" / f"{part}.py").read_text("utf-8")
    assert len(source.splitlines()) <= LINES_ON_A_SCREEN
