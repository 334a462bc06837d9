import pytest
import torch

from bench.cache.store import cached_tensors


@pytest.mark.parametrize("damaged", [lambda old: old[:20], lambda old: old[:-1] + b"\x01"])
def test_a_damaged_entry_is_computed_again_once(tmp_path, monkeypatch, damaged):
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path))
    calls = []

    def compute():
        calls.append(1)
        return {"ones": torch.ones(4)}

    cached_tensors("entry", compute)
    path = tmp_path / "entry.safetensors"
    path.write_bytes(damaged(path.read_bytes()))
    for _ in range(2):
        assert cached_tensors("entry", compute)["ones"].tolist() == [1] * 4
    assert len(calls) == 2


def test_an_entry_without_a_checksum_is_computed_again(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path))
    cached_tensors("entry", lambda: {"value": torch.tensor(1)})
    (tmp_path / "entry.safetensors.crc32").unlink()
    assert cached_tensors("entry", lambda: {"value": torch.tensor(2)})["value"] == 2


def test_an_entry_is_computed_once_for_each_state_of_its_values_and_files(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "cache"))
    settings, file, calls = {}, tmp_path / "offset.txt", []

    def compute():
        calls.append(1)
        return {"value": torch.tensor(settings["scale"] + int(file.read_text()))}

    for scale, offset in [(10, 1), (10, 1), (20, 1), (20, 2), (10, 1)]:
        settings["scale"] = scale
        file.write_text(str(offset))
        assert cached_tensors("entry", compute, uses=[compute])["value"] == scale + offset
    assert len(calls) == 3
