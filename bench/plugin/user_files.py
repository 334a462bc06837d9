"""Imports a user's Python file by its path."""

import sys
import traceback
from hashlib import sha256
from pathlib import Path
from types import ModuleType

from ..errors import BenchError, describe

MODULE_PREFIX = "bench_user_"


def import_file(path: Path) -> ModuleType:
    """Runs the file as a module that can import the files beside it."""
    path = Path(path)
    if not path.is_file():
        raise BenchError(f"There is no file {path}. Check the path.")
    file, source = path.resolve(), path.read_bytes()
    # A name of our own, so that a file called attacks.py or torch.py hides nothing.
    name = MODULE_PREFIX + sha256(bytes(file) + source).hexdigest()[:12]
    if name in sys.modules:
        return sys.modules[name]
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(file)
    try:
        exec(compile(source, str(file), "exec", dont_inherit=True), module.__dict__)
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(file)]
        where = f"{path}, line {lines[-1]}" if lines else str(path)
        raise BenchError(f"{where}: importing it failed with {describe(error)}") from error
    return module
