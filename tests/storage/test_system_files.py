import re
from types import SimpleNamespace

from bench.storage.system_files import system_stems


def stems(*rows):
    return system_stems([SimpleNamespace(model=model, defense=defense) for model, defense in rows])


def test_a_file_is_named_after_its_model_and_defence():
    rows = ("small+cc", "nr+confidence@0.2"), ("hf:microsoft/resnet-50", "none")
    assert stems(*rows) == ["small+cc-nr+confidence-0.2", "hf-microsoft-resnet-50-none"]


def test_names_are_safe_and_distinct_on_every_file_system():
    models = ["a/b", "a:b", "A/B", "../up", "é" * 300, "é" * 301]
    found = stems(*((model, "none") for model in models), ("a", "b-none"))
    assert len({stem.casefold() for stem in found}) == 7
    assert all(re.fullmatch(r"\w[\w+.-]*", stem) and len(stem.encode()) < 250 for stem in found)
