"""The built-in models."""

import bench

from . import small


@bench.hookimpl
def register_models() -> list[bench.Model]:
    return [*small.MODELS]
