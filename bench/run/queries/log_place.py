"""Finds the folder of a run with a limit on queries, which must keep answers from the first on."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

from ...cache.code_hash import host_digest
from ...cache.data_hash import digest
from ...data.dataset import Dataset
from ...errors import BenchError
from ...search.answer_log import FILE_NAME, AnswerLog, is_answer_log, remove_answer_log
from ...storage.run_folder import RunFolder, default_paths
from ...system.model_factory import LoadedModel
from ..settings.settings import Settings

T = TypeVar("T")

# These change no query. A plugin's parameters have their own hash in the manifest.
_FREE_TO_CHANGE = {"out", "overwrite", "keep_adversarial", "certify", "params"}


class Stale(BenchError):
    """The log's answers are not this run's. The text is a clause that says why."""


def run_key(
    settings: Settings, dataset: Dataset, models: list[LoadedModel], surrogates: list[LoadedModel]
) -> dict[str, str]:
    """The queries are shared out for one command, so no other may continue with them."""
    stated = settings.model_dump(mode="json", exclude=_FREE_TO_CHANGE)
    key = {f"--{name.replace('_', '-')}": digest(value) for name, value in stated.items()}
    key["its data"] = digest([s.digest() for s in (dataset.test, dataset.val) if s is not None])
    key["its models"] = digest([(m.name, m.code, m.loaded.digest) for m in (*models, *surrogates)])
    return key | {"the version of bench": host_digest()}


class LogPlace:
    """`out` is the run's folder. With only a `task`, it is the first default one that fits.

    With neither, the answers are kept only until the run ends.
    """

    def __init__(
        self,
        out: Path | None = None,
        task: str = "",
        overwrite: bool = False,
        replace_another: bool = False,
        refusal: str = "",
    ) -> None:
        self.out, self._task, self._refusal = out, task, refusal
        self._overwrite, self._replace_another = overwrite and out is not None, replace_another
        self.log: AnswerLog | None = None
        self.resumed = False

    @property
    def folder(self) -> Path | None:
        """Where the log is, if the run has one in a folder."""
        return self.log.path.parent if self.log and self.log.path else None

    def close(self) -> None:
        if self.log is not None:
            self.log.close()

    def opened(self, key: dict[str, str], use: Callable[[AnswerLog], T]) -> T:
        """What `use` makes of the log. It raises `Stale` if that holds another model's answers."""
        if self._refusal:
            raise BenchError(f"A run with a limit on queries keeps its answers. {self._refusal}")
        if not (self.out or self._task):
            return use(self._new(None, key))
        for folder in self._folders():
            path = folder / FILE_NAME
            try:
                if path.exists() and not is_answer_log(path):
                    raise BenchError(
                        f"{folder} has an '{FILE_NAME}' that bench did not write. Move it, or give "
                        "another --out."
                    )
                if not self._overwrite and self._resumes(folder, key):
                    assert self.log is not None
                    return use(self.log)
            except Stale as stale:
                self.close()
                if not self.out and RunFolder(folder).has_begun:
                    continue
                if RunFolder(folder).has_begun and not self._replace_another:
                    raise BenchError(
                        f"{folder} is not this run's: {stale}. Give another --out, or --overwrite "
                        "to discard that run and its answers."
                    ) from None
            return use(self._new(path, key))
        raise AssertionError("the default folders never end")

    def _folders(self) -> Iterator[Path]:
        if self.out:
            return iter([self.out])
        return (path for path in default_paths(self._task) if _is_ours(path))

    def _resumes(self, folder: Path, key: dict[str, str]) -> bool:
        """False for a folder that holds no run."""
        if not (folder / FILE_NAME).exists():
            if RunFolder(folder).has_begun:
                raise Stale("it keeps no answers, as a run with a limit on queries does")
            return False
        self.log = AnswerLog(folder / FILE_NAME)
        stored = self.log.fact("key") or {}
        if other := next((name for name in key if stored.get(name) != key[name]), None):
            raise Stale(f"it differs in {other}, and a limit on queries holds for one command")
        # A few answers cannot prove that a model is unchanged, so only the user may say that.
        if self.log.fact("finished") and (self._replace_another or not self.out):
            raise Stale("it has finished")
        self.resumed = True
        return True

    def _new(self, path: Path | None, key: dict[str, str]) -> AnswerLog:
        if path is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            remove_answer_log(path)
        self.log, self.resumed = AnswerLog(path), False
        self.log.set_fact("key", key)
        # Records hold only beside the log that counted their queries.
        self.log.set_fact("id", uuid4().hex)
        return self.log


def _is_ours(folder: Path) -> bool:
    """Whether a default folder is new, or has a log that may be this run's."""
    return not folder.exists() or is_answer_log(folder / FILE_NAME)
