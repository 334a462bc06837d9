"""The files that hardening keeps beside its run: the weights, its record and its resume state."""

import hashlib
import json
from pathlib import Path

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from ..cache.atomic_files import write_atomically
from ..cache.store import load_tensors, save_tensors
from ..errors import BenchError
from ..storage import ownership
from .record import HARDENING_FORMAT, Record

WEIGHTS = "weights.safetensors"
_RECORD_IN_STATE = "record"


class HardeningFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.weights = path, path / WEIGHTS
        self._record = path / "hardening.json"
        self._state = path / "hardening-state.safetensors"
        self._manifest = path / "manifest.json"

    def claim(self, record: Record, overwrite: bool) -> Record:
        """The stored record if its weights are here and of the same work, and else `record`."""
        stored = self._stored()
        if stored is not None and stored.is_same_work(record):
            return stored if self.weights.exists() else record
        if stored is None:
            for path in (self._record, self.weights, self._state):
                if path.exists():
                    raise BenchError(
                        f"{self.path} has a '{path.name}' that bench did not write, or its "
                        "hardening.json is damaged. Move it, or give another --out."
                    )
        of_a_run = (self._manifest.name, ownership.SEEDS, *ownership.TABLES)
        if not overwrite and (stored or any((self.path / name).exists() for name in of_a_run)):
            held = _other_work(stored, record) if stored else "a run"
            raise BenchError(
                f"{self.path} holds {held}. Give another --out, or --overwrite to discard that."
            )
        # Or the old run's figures would be taken for those of the new weights.
        if ownership.is_remains_of_a_run(self._manifest):
            self._manifest.unlink(missing_ok=True)
        self._state.unlink(missing_ok=True)
        self.weights.unlink(missing_ok=True)
        self._write(record)
        return record

    def is_finished(self, record: Record) -> bool:
        if not (record.weights_sha256 and self.weights.exists()):
            return False
        if self._sha256() != record.weights_sha256:
            raise BenchError(
                f"{self.weights} has changed since bench wrote it. Move it, or give another --out."
            )
        return True

    def has_trained_weights_of(self, network: nn.Module) -> bool:
        """Whether the network holds every tensor of the weights that were trained here."""
        stored = self._stored()
        if not (stored and stored.weights_sha256 and stored.chosen.step and self.weights.exists()):
            return False
        own = [one.cpu() for one in network.state_dict().values()]
        written = load_tensors(self.weights).values()
        return all(any(torch.equal(one, other) for other in own) for one in written)

    def save_state(self, record: Record, tensors: dict[str, Tensor]) -> None:
        """In one file, so that a kill cannot leave the two at different steps."""
        text = torch.tensor(list(record.model_dump_json().encode()), dtype=torch.uint8)
        save_tensors(self._state, tensors | {_RECORD_IN_STATE: text})

    def state(self) -> tuple[Record, dict[str, Tensor]] | None:
        if not self._state.exists():
            return None
        tensors = load_tensors(self._state)
        return Record.model_validate_json(bytes(tensors.pop(_RECORD_IN_STATE).tolist())), tensors

    def finish(self, record: Record, weights: dict[str, Tensor]) -> Record:
        save_tensors(self.weights, weights)
        record = record.model_copy(update={"weights_sha256": self._sha256()})
        self._write(record)
        self._state.unlink(missing_ok=True)
        return record

    def _write(self, record: Record) -> None:
        write_atomically(self._record, record.model_dump_json(indent=1))

    def _stored(self) -> Record | None:
        try:
            stored = json.loads(self._record.read_bytes())
            if stored["hardening_format"] > HARDENING_FORMAT:
                raise BenchError(f"{self.path} was written by a newer bench. Upgrade to open it.")
            return Record(**stored)
        except (FileNotFoundError, ValidationError, ValueError, KeyError, TypeError):
            return None

    def _sha256(self) -> str:
        with self.weights.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def _other_work(stored: Record, now: Record) -> str:
    then, asked = (one.settings | {"eps": one.eps} for one in (stored, now))
    for name, value in asked.items():
        if then.get(name) == value:
            continue
        if name == "vote":  # a hash of the whole row
            return "a hardening with another model, data or seed, or other parameters of the vote"
        flag = name.replace("_", "-")
        return f"a hardening with another --{flag} ({then.get(name)} there, {value} now)"
    return "a hardening with another model, data, threat or seed"
