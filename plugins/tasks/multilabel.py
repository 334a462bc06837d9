"""Two sets of feature vectors with several labels each, and no written rules."""

import os
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import bench

from .protocol import SplitSeed

_KEYS = ("x", "y", "x_train", "y_train", "labels")


@dataclass(frozen=True)
class _FeatureSet:
    name: str
    bounds: tuple[float, float]
    eps: float
    exclusive: bool
    """If so, the file's array `main` says which labels exclude each other."""

    def load(self, setup: bench.TaskSetup) -> bench.Dataset:
        if setup.image_size:
            raise bench.BenchError(f"{self.name} has no images. Leave out --image-size.")
        arrays = self._arrays(self._file(setup.folder))
        names = tuple(map(str, arrays["labels"]))
        main = arrays["main"] if self.exclusive else range(len(names))
        pool = _split(arrays["x_train"], arrays["y_train"]).shuffled(setup.params.split)
        held = len(pool) // 5
        return bench.Dataset(
            labels=bench.Labels(names, tuple(main), self.exclusive),
            train=pool[held:],
            val=pool[:held],
            test=_split(arrays["x"], arrays["y"]),
            domain=bench.Domain((self.bounds,)),
            models=("small",),
            norm="l2",
            eps=(self.eps,),
            notes=(f"{held} of the training rows validate (split {setup.params.split}).",),
        )

    def _file(self, given: Path | None) -> Path:
        if given is None and (root := os.environ.get("BENCH_DATA")):
            given = Path(root, "multilabel")
        file = given if given is None or given.is_file() else given / f"{self.name}.npz"
        if file is None or not file.exists():
            raise bench.BenchError(
                f"There is no {self.name}.npz. Give it to --data, or put it in "
                "$BENCH_DATA/multilabel."
            )
        return file

    def _arrays(self, file: Path) -> dict[str, np.ndarray]:
        keys = (*_KEYS, "main") if self.exclusive else _KEYS
        try:
            with np.load(file) as archive:
                return {key: archive[key] for key in keys}
        except (KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise bench.BenchError(
                f"{file} is not an .npz file with the arrays {', '.join(keys)}. "
                "Save those with numpy.savez."
            ) from error


def _split(x: np.ndarray, y: np.ndarray) -> bench.Split:
    return bench.Split(torch.from_numpy(x).float(), torch.from_numpy(y))


IMCLEF07A = bench.Task(
    name="imclef07a",
    summary="X-ray images as 80 features, with 96 labels in a hierarchy of three levels",
    params=SplitSeed,
    load=_FeatureSet("imclef07a", (0.0, 7.0), eps=2.0, exclusive=True).load,
)
YEAST = bench.Task(
    name="yeast",
    summary="Genes as 103 features, with 14 functions that do not exclude each other",
    params=SplitSeed,
    load=_FeatureSet("yeast", (-0.8, 0.8), eps=0.1, exclusive=False).load,
)
