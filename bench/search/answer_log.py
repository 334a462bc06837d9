"""What a run's models have answered and how many inputs they were sent, in one SQLite file.

A reply is committed before it is used, and inputs are counted before they leave. So a kill loses no
answer and hides no query.
"""

import json
import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import BenchError

Reply = dict[str, np.ndarray]
"""A model's outputs for one batch by name, each [B, width]."""

FILE_NAME = "answers.sqlite"
KEY_BYTES = 16
RECENT_INPUTS = 8
"""So many are kept whole, to ask for them again."""

_MARK = b"bnch"
_MARK_AT = 68
"""Where an SQLite file has its application's id."""
_SCHEMA = """
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE IF NOT EXISTS sent (
    model TEXT, account TEXT, inputs INTEGER, PRIMARY KEY (model, account)
);
CREATE TABLE IF NOT EXISTS replies (
    id INTEGER PRIMARY KEY, model TEXT, account TEXT, keys BLOB, reply BLOB, checksum INTEGER
);
CREATE TABLE IF NOT EXISTS recent (id INTEGER PRIMARY KEY, model TEXT, input BLOB);
"""


def widths_of(reply: Reply) -> dict[str, int]:
    return {name: values.shape[1] for name, values in reply.items()}


def is_answer_log(path: Path) -> bool:
    """An empty file is one that was killed while it was made."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(_MARK_AT + len(_MARK))
    return not header or header[_MARK_AT:] == _MARK


def remove_answer_log(path: Path) -> None:
    """With the journal that a kill leaves beside it."""
    if is_answer_log(path):
        path.with_name(f"{path.name}-wal").unlink(missing_ok=True)
        path.unlink()


class AnswerLog:
    """Without a path, it lives in a temporary file of SQLite's own."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        self.reply = lru_cache(maxsize=64)(self._reply)
        with self._explained():
            self._db = sqlite3.connect(path or "", timeout=0, check_same_thread=False)
            self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
            self._db.execute(f"PRAGMA application_id = {int.from_bytes(_MARK)}")
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = NORMAL")
            self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def fact(self, name: str) -> Any:
        found = self._select("SELECT value FROM facts WHERE name = ?", name)
        return json.loads(found[0][0]) if found else None

    def set_fact(self, name: str, value: Any) -> None:
        with self._explained(), self._db:
            self._db.execute("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))

    def sent(self, model: str) -> Counter[str]:
        """By account, over every command that has worked on the run."""
        lines = self._select("SELECT account, inputs FROM sent WHERE model = ?", model)
        return Counter(dict(lines))

    def set_sent(self, model: str, account: str, inputs: int) -> None:
        with self._explained(), self._db:
            self._db.execute("REPLACE INTO sent VALUES (?, ?, ?)", (model, account, inputs))

    def add(self, model: str, account: str, keys: list[bytes], reply: Reply, x: np.ndarray) -> int:
        """Keeps the reply to the inputs with those keys, and the input `x`. Returns its number."""
        joined, packed = b"".join(keys), _packed(reply)
        line = model, account, joined, packed, zlib.crc32(joined + packed)
        with self._explained(), self._db:
            number = self._db.execute("INSERT INTO replies VALUES (NULL, ?, ?, ?, ?, ?)", line)
            kept = number.lastrowid, model, _packed({"x": x})
            self._db.execute("INSERT INTO recent VALUES (?, ?, ?)", kept)
            self._db.execute(
                "DELETE FROM recent WHERE model = ?1 AND id NOT IN "
                "(SELECT id FROM recent WHERE model = ?1 ORDER BY id DESC LIMIT ?2)",
                (model, RECENT_INPUTS),
            )
        return kept[0] or 0

    def replies(self, model: str) -> Iterator[tuple[int, str, list[bytes]]]:
        """The number, the account and the inputs' keys of each reply."""
        query = "SELECT id, account, keys, reply, checksum FROM replies WHERE model = ? ORDER BY id"
        with self._explained(), closing(self._db.execute(query, (model,))) as lines:
            for number, account, keys, packed, checksum in lines:
                if zlib.crc32(keys + packed) != checksum:
                    raise sqlite3.DatabaseError("a checksum fails")
                starts = range(0, len(keys), KEY_BYTES)
                yield number, account, [keys[start : start + KEY_BYTES] for start in starts]

    def recent(self, model: str) -> list[tuple[np.ndarray, Reply]]:
        """The first input of each of the last requests, and that request's reply."""
        lines = self._select("SELECT id, input FROM recent WHERE model = ? ORDER BY id", model)
        return [(_unpacked(packed)["x"], self.reply(number)) for number, packed in lines]

    def _reply(self, number: int) -> Reply:
        return _unpacked(self._select("SELECT reply FROM replies WHERE id = ?", number)[0][0])

    def _select(self, query: str, *values: Any) -> list[Any]:
        with self._explained():
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            advice = {
                "SQLITE_BUSY": "Another run is using it. Wait for that, or give another --out.",
                "SQLITE_FULL": "Make room, and run the same command again.",
            }.get(getattr(error, "sqlite_errorname", ""), "Give another --out, or --overwrite.")
            where = self.path or "The log of answers"
            raise BenchError(f"{where} cannot be used ({error}). {advice}") from error


def _packed(arrays: Reply) -> bytes:
    content = BytesIO()
    for array in (np.array(list(arrays), str), *arrays.values()):
        np.lib.format.write_array(content, array, allow_pickle=False)
    return content.getvalue()


def _unpacked(packed: bytes) -> Reply:
    content = BytesIO(packed)
    names = np.lib.format.read_array(content, allow_pickle=False).tolist()
    return {name: np.lib.format.read_array(content, allow_pickle=False) for name in names}
