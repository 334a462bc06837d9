"""The built-in loaders: model files, and other libraries' models."""

import bench

from .boosted import LIGHTGBM, XGBOOST
from .hugging_face import HUGGING_FACE
from .onnx import ONNX
from .pt2 import EXPORTED
from .remote import REMOTE
from .scikit import SCIKIT_LEARN
from .torchscript import TORCHSCRIPT


@bench.hookimpl
def register_loaders() -> list[bench.Loader]:
    # The last that accepts a source wins, and a URL may end as a file does.
    return [ONNX, EXPORTED, TORCHSCRIPT, HUGGING_FACE, SCIKIT_LEARN, XGBOOST, LIGHTGBM, REMOTE]
