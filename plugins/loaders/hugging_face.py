"""Image classifiers of transformers, from the Hugging Face Hub or a folder, without remote code."""

import inspect
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torch import nn

import bench

from ..models.label_names import label_names
from ..models.pretrained import Preparation, prepare_inputs, require_images
from .image_processor import Pipeline

_PREFIX = "hf:"
_PER_PIXEL = ("Segmentation", "DepthEstimation", "ObjectDetection")
_NOT_OF_THE_ANSWERS = ("_name_or_path", "transformers_version")
_EXCLUSIVE = {"single_label_classification": True, "multi_label_classification": False}
_BARE = (
    "It gets the inputs as they are, without its image processor's normalisation, and its labels "
    "are not used. For both, give hf:NAME or its folder in place of the module."
)


def _accepts(source: Any) -> bool:
    if not isinstance(source, str):
        return isinstance(source, nn.Module) and type(source).__module__.startswith("transformers.")
    return (
        source.lower().startswith(_PREFIX) or (Path(source).expanduser() / "config.json").exists()
    )


def _place(source: str) -> str:
    """The name on the Hub, or the folder."""
    name = source[len(_PREFIX) :] if source.lower().startswith(_PREFIX) else source
    if not name:
        raise bench.BenchError("Name the model, as in hf:microsoft/resnet-50.")
    folder = Path(name).expanduser()
    if name.startswith((".", "/", "~")) and not folder.is_dir():
        raise bench.BenchError(f"There is no folder {name}. Check the path.")
    return str(folder) if folder.is_dir() else name


@contextmanager
def _reading(source: str, part: str) -> Iterator[None]:
    from transformers.utils import logging

    bars = logging.is_progress_bar_enabled()
    try:
        logging.disable_progress_bar()
        yield
    except bench.BenchError:
        raise
    except Exception as error:
        cause = re.split(r"(?<=\.)\s|\n", str(error).strip())[0].rstrip(".")
        if "trust_remote_code" in str(error):
            fix = "bench never runs such code. If you trust it, load it in a FILE.py:FUNCTION."
        elif Path(_place(source)).is_dir():
            fix = "Save the model and its image processor there again, with save_pretrained."
        else:
            fix = "Check the name on huggingface.co, and that the site can be reached."
        raise bench.BenchError(
            f"transformers cannot read the {part} of {source} ({cause}). {fix}"
        ) from error
    finally:
        if bars:
            logging.enable_progress_bar()


def _config(source: str) -> Any:
    from transformers import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING, AutoConfig

    with _reading(source, "configuration"):
        config = AutoConfig.from_pretrained(_place(source), trust_remote_code=False)
    kind = (config.architectures or [""])[0]
    if any(task in kind for task in _PER_PIXEL):
        raise bench.BenchError(
            f"{source} is a {kind}, which answers for each pixel or region. Give a model with one "
            "answer for each image."
        )
    other_head = kind and "ForImageClassification" not in kind
    if other_head or type(config) not in MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        raise bench.BenchError(
            f"{source} is a {kind or config.model_type}, not an image classifier. Give a model "
            "that was saved as a …ForImageClassification."
        )
    return config


def _pipeline(source: str, config: Any, size: int | None = None) -> Pipeline:
    from transformers import AutoImageProcessor

    with _reading(source, "image processor"):
        processor = AutoImageProcessor.from_pretrained(_place(source), trust_remote_code=False)
        own = Pipeline(processor, grey=getattr(config, "num_channels", 3) == 1)
        return own.at(size) if size else own


def _card(setup: bench.CardSetup) -> bench.ModelCard:
    config = _config(setup.source)
    pipeline = _pipeline(setup.source, config, setup.image_size)
    labels = [str(config.id2label[output]) for output in range(config.num_labels)]
    unnamed = all(re.fullmatch(r"LABEL_\d+", label) for label in labels)
    names = () if unnamed else label_names(labels)
    if pipeline.size is None or setup.image_size not in (None, max(pipeline.size)):
        return bench.ModelCard(labels=names)
    return bench.ModelCard(prepare=pipeline.pixels, recipe=pipeline.recipe, labels=names)


def _signature(config: Any) -> bench.Signature:
    problem = getattr(config, "problem_type", None)
    if problem == "regression":
        raise bench.BenchError(
            "The model's problem_type is regression, so it has no classes. Give a classifier."
        )
    return bench.Signature(exclusive=_EXCLUSIVE.get(problem or ""))


def _load(setup: bench.LoaderSetup) -> bench.Loaded:
    from transformers import AutoModelForImageClassification

    if not isinstance(setup.source, str):
        signature = _signature(getattr(setup.source, "config", None))
        return bench.Loaded(name="model", judged=setup.source, signature=signature, notes=(_BARE,))
    source, config = setup.source, _config(setup.source)
    require_images(source, setup.input_shape)
    pipeline = _pipeline(source, config)
    with _reading(source, "weights"):
        network, report = AutoModelForImageClassification.from_pretrained(
            _place(source),
            trust_remote_code=False,
            weights_only=True,
            attn_implementation="eager",  # a configuration may name a kernel to download and run
            output_loading_info=True,
        )
    if (missing := sorted(report["missing_keys"])) and not setup.has_weights:
        raise bench.BenchError(
            f"{source} has no weights for {missing[0]}, so its answers would be random. Give a "
            "model that was trained to classify."
        )
    # Models that learnt an embedding for each position take their own size alone.
    fixed = "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
    size = pipeline.size if fixed and pipeline.size != setup.input_shape[1:] else None
    prepare_inputs(network, Preparation(pipeline.normalisation, size, setup.dataset.domain))
    settings = {k: v for k, v in config.to_diff_dict().items() if k not in _NOT_OF_THE_ANSWERS}
    folder = Path(_place(source))
    name = folder.resolve().name if folder.is_dir() else _PREFIX + _place(source)
    return bench.Loaded(
        name=name,
        judged=network.eval(),
        signature=_signature(config),
        digest=json.dumps([settings, pipeline.normalisation, size], sort_keys=True, default=str),
        notes=(f"It scales its inputs to {size[0]}×{size[1]}, after ε.",) if size else (),
    )


HUGGING_FACE = bench.Loader(
    name="hf",
    summary="hf:NAME or a folder: an image classifier of transformers, as published",
    missing="" if find_spec("transformers") else "Run: pip install transformers",
    accepts=_accepts,
    load=_load,
    card=_card,
)
