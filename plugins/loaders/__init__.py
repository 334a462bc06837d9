"""The built-in loaders: model files, and other libraries' models."""

import bench


@bench.hookimpl
def register_loaders() -> list[bench.Loader]:
    return []
