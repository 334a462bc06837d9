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
