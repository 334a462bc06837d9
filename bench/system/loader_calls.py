"""Calls a loader, or says why none reads what the user gave."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import nn

from ..errors import BenchError, explained
from ..model.keras_files import refuse_keras
from ..plugin.entries import Loader
from ..plugin.loaded import Loaded
from ..plugin.setups import LoaderSetup
from ..runtime.seeding import seeded


def loader_of(source: Any, loaders: Iterable[Loader]) -> Loader | None:
    """The last one registered that accepts it, so that a plugin's wins over a built-in one."""
    for loader in reversed(list(loaders)):
        fix = "Its `accepts` must answer for any text or object."
        with explained(f"The loader '{loader.name}' failed", fix):
            if loader.accepts(source):
                return loader
    return None


def loaded_by(loader: Loader, setup: LoaderSetup) -> Loaded:
    source = setup.source if isinstance(setup.source, str) else type(setup.source).__name__
    if loader.missing:
        raise BenchError(f"{source} needs the loader '{loader.name}'. {loader.missing}")
    failure = f"The loader '{loader.name}' cannot read {source}"
    with explained(failure, "Check that it is whole, or save it again."), seeded(0):
        loaded = loader.load(setup)
    if not isinstance(loaded, Loaded) or not isinstance(loaded.judged, nn.Module):
        raise BenchError(
            f"The loader '{loader.name}' must return a bench.Loaded with a torch.nn.Module in it."
        )
    return loaded


def refuse_unread(source: Any, loaders: Iterable[Loader], maker: str) -> None:
    """Passes text that may be a model's name. `maker` is the function that returned `source`."""
    known = f"The loaders are {', '.join(loader.name for loader in loaders)}: see `bench list`."
    if not isinstance(source, str):
        raise BenchError(
            f"{f'{maker} returned' if maker else 'The model is a'} {type(source).__name__}, "
            f"which no loader reads. Wrap it in a torch.nn.Module. {known}"
        )
    refuse_keras(source)
    if Path(source).expanduser().exists():
        raise BenchError(
            f"No loader reads {source} as a whole model. If it is a checkpoint, write "
            f"--model FILE.py:FUNCTION --weights {source}. {known}"
        )
