"""32×32 images in the parquet layout of huggingface.co, as both CIFAR data sets have them."""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import bench


@dataclass(frozen=True)
class _Encoded:
    """Images as the parquet files hold them, decoded when they are read."""

    title: str
    files: list[bytes]
    content_hash: str

    def __len__(self) -> int:
        return len(self.files)

    def read(self, rows: Tensor) -> Tensor:
        pixels = np.empty((len(rows), 32, 32, 3), np.uint8)
        for place, row in enumerate(rows.tolist()):
            try:
                pixels[place] = np.asarray(Image.open(io.BytesIO(self.files[row])).convert("RGB"))
            except (OSError, ValueError) as error:
                raise bench.BenchError(
                    f"{self.title}'s row {row} is not a 32×32 image. Download the data again."
                ) from error
        return torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous() / 255

    def digest(self) -> str:
        return self.content_hash


@dataclass(frozen=True)
class ParquetImages:
    title: str
    home: str
    """The data set's name on huggingface.co."""
    column: str
    """The one with the class numbers."""
    classes: Sequence[str]

    @property
    def advice(self) -> str:
        return f"Give --data the parquet files of huggingface.co/datasets/{self.home}."

    def read(self, folder: Path, split: str) -> tuple[bench.Source, list[int]]:
        """The images of the files `split`*.parquet, and each one's class."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        paths = sorted(folder.rglob(f"{split}*.parquet"))
        if not paths:
            raise bench.BenchError(f"{folder} has no {split}*.parquet. {self.advice}")
        files, classes = [], []
        for path in paths:
            try:
                table = pq.read_table(path, columns=["img", self.column])
                files += table.flatten()["img.bytes"].to_pylist()
            except (pa.ArrowException, KeyError, OSError) as error:
                raise bench.BenchError(
                    f"{path} is not a parquet file with the columns img and {self.column}. "
                    f"{self.advice}"
                ) from error
            classes += table[self.column].to_pylist()
        if len(classes) < 5 or None in files or not set(classes) <= set(range(len(self.classes))):
            raise bench.BenchError(
                f"The {split} files in {folder} lack images, or labels from 0 to "
                f"{len(self.classes) - 1}. {self.advice}"
            )
        return _Encoded(self.title, files, hashlib.sha256(b"".join(files)).hexdigest()), classes
