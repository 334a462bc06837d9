"""The adapters without their libraries, and what importing those does."""

import os
import subprocess
import sys
from importlib import metadata

import pytest
from plugin_command import QUICK_RUN, bench_command

from bench_plugins.adapters import art_attacks, auto_attack, libraries

needs_art = pytest.mark.skipif(bool(art_attacks.family().missing), reason="needs ART")


@pytest.fixture
def without_libraries(monkeypatch):
    class NothingInstalled:
        PackageNotFoundError = metadata.PackageNotFoundError

        def version(self, name):
            raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(libraries, "metadata", NothingInstalled())
    monkeypatch.setattr(auto_attack, "find_spec", lambda name: None)


@pytest.mark.parametrize(
    ("flag", "name", "package"),
    [
        ("--attack", "art:DeepFool", "adversarial-robustness-toolbox"),
        ("--defense", "art:JpegCompression", "adversarial-robustness-toolbox"),
        ("--attack", "autoattack", "pyautoattack"),
        ("--attack", "secml:PGD", "secml-torch"),
    ],
)
def test_a_missing_library_is_named_with_how_to_install_it(without_libraries, flag, name, package):
    run = bench_command(*QUICK_RUN, flag, name)
    assert run.status == 2 and f"pip install {package}" in run.err


def test_the_authors_autoattack_comes_before_the_repackaged_one(tmp_path, monkeypatch):
    (tmp_path / "autoattack").mkdir()
    (tmp_path / "autoattack" / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert auto_attack.family().variant("square").version.split()[0] == "autoattack"


@needs_art
def test_a_variant_of_either_kind_lists_its_parameters():
    assert "max_iter" in bench_command("list", "art:deepfool").out
    assert "quality" in bench_command("list", "art:jpegcompression").out


@pytest.mark.slow
@needs_art
def test_libraries_load_only_when_named_and_leave_the_home_folder_empty(tmp_path):
    script = """
import sys
from bench.plugin.registry import Registry
registry = Registry()
assert not {"art", "autoattack", "pyautoattack", "secmlt"} & set(sys.modules)
registry.attacks.get("art:DeepFool")
assert "art" in sys.modules
"""
    home = {"HOME": str(tmp_path), "USERPROFILE": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | home, check=True)
    assert list(tmp_path.iterdir()) == []
