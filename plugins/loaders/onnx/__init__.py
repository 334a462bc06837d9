"""`FILE.onnx`: onnxruntime judges, and a translation to torch gives gradients and certificates."""

from hashlib import sha256
from importlib.util import find_spec

import bench

from ..files import agree, ends_in, file_named
from .runtime import Runtime
from .translation import Translation, Untranslatable


def _load(setup: bench.LoaderSetup) -> bench.Loaded:
    from .reading import read

    path = file_named(setup.source)
    model, inlet, notes = read(path, setup.dataset.labels.exclusive)
    content = model.SerializeToString()  # with the weights of external files
    runtime, twin = Runtime(content, inlet), None
    runtime.session()  # so that a damaged file is refused as one
    notes += inlet.notes(setup.input_shape)
    try:
        twin = Translation(model, inlet)
    except Untranslatable as cause:
        notes.append(
            f"It cannot be translated to torch ({cause}), so it has no gradients or "
            "certificates: queries attack it."
        )
    if twin is not None and inlet.batch is not None:
        free = Translation(model, inlet, free=True)
        twin = free if agree(twin, free, inlet.batch, setup) else twin
    digest = sha256(content).hexdigest()
    return bench.Loaded(
        name=path.stem, judged=runtime, searched=twin, digest=digest, notes=tuple(notes)
    )


ONNX = bench.Loader(
    name="onnx",
    summary="FILE.onnx, judged by onnxruntime",
    accepts=ends_in(".onnx"),
    load=_load,
    missing=""
    if find_spec("onnx") and find_spec("onnxruntime")
    else "Run: pip install onnx onnxruntime",
)
