"""A traced system as a `.pt2` file, which `torch.export.load` runs."""

from collections.abc import Callable
from io import BytesIO
from zipfile import ZipFile

import torch
from torch import Tensor
from torch.export import ExportedProgram

from ...threat.output import Output

_METADATA = "bench.json"


def serialise(program: ExportedProgram) -> bytes:
    content = BytesIO()
    torch.export.save(program, content)
    return content.getvalue()


def load(content: bytes) -> Callable[[Tensor], Output]:
    module = torch.export.load(BytesIO(content)).module()
    return lambda x: Output(**module(x))


def runtime() -> str:
    return f"torch {torch.__version__}"


def with_metadata(content: bytes, metadata: str) -> bytes:
    """Appended as one of torch's `extra_files`, so that the graph stays the one that was run."""
    extended = BytesIO(content)
    with ZipFile(extended, "a") as archive:
        folder = archive.namelist()[0].partition("/")[0]
        archive.writestr(f"{folder}/extra/{_METADATA}", metadata)
    return extended.getvalue()
