"""Classifiers and zero-shot models of transformers, by name or folder, without remote code."""

import inspect
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from pydantic import field_validator
from torch import nn

import bench

from ..models.label_names import label_names
from ..models.pretrained import Preparation, prepare_inputs, require_images
from .hugging_face_kinds import is_zero_shot, refuse_unsupported, require_image_classifier
from .image_processor import Pipeline, for_squares, size_in_patches
from .prompts import SLOT, class_words, prompts_note
from .zero_shot import decision_rule, takes_patches, zero_shot_classifier

Size = tuple[int, int] | None
"""The height and width that a network needs. None if it takes any."""

_PREFIX = "hf:"
_NOT_OF_THE_ANSWERS = ("_name_or_path", "transformers_version")
_EXCLUSIVE = {"single_label_classification": True, "multi_label_classification": False}
_BARE = (
    "It gets the inputs as they are, without its image processor's normalisation, and its labels "
    "are not used. For both, give hf:NAME or its folder in place of the module."
)


class Prompts(bench.Params):
    template: tuple[str, ...] = ("This is a photo of {}.",)
    """A zero-shot model's prompt, with {} for the class name. A list of them is averaged."""

    @field_validator("template", mode="before")
    @classmethod
    def _as_list(cls, given: Any) -> Any:
        if given == {}:  # --set reads a bare {} as an empty table
            return [SLOT]
        return [given] if isinstance(given, str) else given

    @field_validator("template")
    @classmethod
    def _with_slots(cls, templates: tuple[str, ...]) -> tuple[str, ...]:
        if not templates or any(SLOT not in template for template in templates):
            raise ValueError("write {} where the class name goes, as in 'a photo of a {}'")
        return templates


def _accepts(source: Any) -> bool:
    if not isinstance(source, str):
        return isinstance(source, nn.Module) and type(source).__module__.startswith("transformers.")
    if source.lower().startswith(_PREFIX):
        return True
    folder = Path(source).expanduser()
    # An unpacked .keras file has a config.json too.
    return (folder / "config.json").exists() and not (folder / "model.weights.h5").exists()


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
        elif isinstance(error, ImportError):
            fix = "Install what it needs."
        elif Path(_place(source)).is_dir():
            fix = "Save the model and its processor there again, with save_pretrained."
        else:
            fix = "Check the name on huggingface.co, and that the site can be reached."
        raise bench.BenchError(
            f"transformers cannot read the {part} of {source} ({cause}). {fix}"
        ) from error
    finally:
        if bars:
            logging.enable_progress_bar()


def _config(source: str) -> Any:
    from transformers import AutoConfig
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # it warns of its own default token ids for SigLIP
    try:
        with _reading(source, "configuration"):
            config = AutoConfig.from_pretrained(_place(source), trust_remote_code=False)
    finally:
        logging.set_verbosity(verbosity)
    require_image_classifier(source, config)
    return config


def _processor(source: str) -> Any:
    from transformers import AutoImageProcessor

    with _reading(source, "image processor"):
        return AutoImageProcessor.from_pretrained(_place(source), trust_remote_code=False)


def _pipeline(source: str, config: Any, size: int | None = None) -> Pipeline:
    processor = _processor(source)
    with _reading(source, "image processor"):
        if is_zero_shot(config) and takes_patches(config):
            own = for_squares(processor)
        else:
            own = Pipeline(processor, grey=getattr(config, "num_channels", 3) == 1)
        return own.at(size) if size else own


def _card(setup: bench.CardSetup) -> bench.ModelCard:
    config = _config(setup.source)
    pipeline = _pipeline(setup.source, config, setup.image_size)
    if is_zero_shot(config):
        card = bench.ModelCard(needs_names=True)
    else:
        labels = [str(config.id2label[output]) for output in range(config.num_labels)]
        unnamed = all(re.fullmatch(r"LABEL_\d+", label) for label in labels)
        card = bench.ModelCard(labels=() if unnamed else label_names(labels))
    if pipeline.size is None or setup.image_size not in (None, max(pipeline.size)):
        return card
    return replace(card, prepare=pipeline.pixels, recipe=pipeline.recipe)


def _signature(config: Any) -> bench.Signature:
    problem = getattr(config, "problem_type", None)
    if problem == "regression":
        raise bench.BenchError(
            "The model's problem_type is regression, so it has no classes. Give a classifier."
        )
    return bench.Signature(exclusive=_EXCLUSIVE.get(problem or ""))


def _load(setup: bench.LoaderSetup) -> bench.Loaded:
    if not isinstance(setup.source, str):
        return _bare(setup.source)
    source, config = setup.source, _config(setup.source)
    require_images(source, setup.input_shape)
    pipeline = _pipeline(source, config)
    load = _zero_shot if is_zero_shot(config) else _classifier
    loaded, size = load(setup, config, pipeline)
    size = None if size == setup.input_shape[1:] else size
    prepare_inputs(loaded.judged, Preparation(pipeline.normalisation, size, setup.dataset.domain))
    settings = {k: v for k, v in config.to_diff_dict().items() if k not in _NOT_OF_THE_ANSWERS}
    identity = json.dumps([settings, pipeline.normalisation, size], sort_keys=True, default=str)
    scaling = (f"It scales its inputs to {size[0]}×{size[1]}, after ε.",) if size else ()
    return replace(loaded, digest=identity + loaded.digest, notes=(*loaded.notes, *scaling))


def _bare(module: nn.Module) -> bench.Loaded:
    kind = type(module).__name__
    config = getattr(module, "config", None)
    if hasattr(module, "get_text_features") and hasattr(module, "get_image_features"):
        raise bench.BenchError(
            f"The model is a {kind}, a zero-shot model, which needs its tokenizer. Give hf:NAME, "
            "or the folder where save_pretrained has put the model and its processor."
        )
    takes_tokens = getattr(module, "main_input_name", "") == "input_ids"
    refuse_unsupported("The model", kind, takes_tokens and hasattr(config, "vocab_size"))
    return bench.Loaded(name="model", judged=module, signature=_signature(config), notes=(_BARE,))


def _classifier(
    setup: bench.LoaderSetup, config: Any, pipeline: Pipeline
) -> tuple[bench.Loaded, Size]:
    from transformers import AutoModelForImageClassification

    network = _network(AutoModelForImageClassification, setup.source, setup.has_weights)
    notes = []
    if "template" in setup.params.model_fields_set:
        notes.append("It has its own classes, so hf.template changes nothing for it.")
    loaded = bench.Loaded(
        name=_name(setup.source), judged=network, signature=_signature(config), notes=tuple(notes)
    )
    return loaded, _fixed_size(network, pipeline)


def _zero_shot(
    setup: bench.LoaderSetup, config: Any, pipeline: Pipeline
) -> tuple[bench.Loaded, Size]:
    from transformers import AutoModelForZeroShotImageClassification, AutoTokenizer

    source, labels, templates = setup.source, setup.dataset.labels, setup.params.template
    words = class_words(source, labels)
    exclusive, notes = decision_rule(source, config, setup.dataset)
    with _reading(source, "tokenizer"):
        tokenizer = AutoTokenizer.from_pretrained(_place(source), trust_remote_code=False)
    # --weights comes too late for the text tower, so it cannot make up for missing weights.
    towers = _network(AutoModelForZeroShotImageClassification, source, may_lack_weights=False)
    if takes_patches(config):
        size: Size = size_in_patches(_processor(source), setup.input_shape[1:])
    else:
        size = _fixed_size(towers, pipeline)
    shape = size or setup.input_shape[1:]
    network, identity = zero_shot_classifier(towers, tokenizer, templates, words, shape)
    loaded = bench.Loaded(
        name=_name(source),
        judged=network,
        classes=labels.names,
        signature=bench.Signature(exclusive=exclusive),
        digest=identity,
        notes=(prompts_note(templates, words), *notes),
    )
    return loaded, size


def _network(auto_class: Any, source: str, may_lack_weights: bool) -> Any:
    with _reading(source, "weights"):
        network, report = auto_class.from_pretrained(
            _place(source),
            trust_remote_code=False,
            weights_only=True,
            dtype=torch.float32,
            attn_implementation="eager",  # a configuration may name a kernel to download and run
            output_loading_info=True,
        )
    if (missing := sorted(report["missing_keys"])) and not may_lack_weights:
        raise bench.BenchError(
            f"{source} has no weights for {missing[0]}, so its answers would be random. Give a "
            "model that was trained to classify."
        )
    return network.eval()


def _fixed_size(network: Any, pipeline: Pipeline) -> Size:
    """Models that learnt an embedding for each position take their own size alone."""
    is_fixed = "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
    return pipeline.size if is_fixed else None


def _name(source: str) -> str:
    folder = Path(_place(source))
    return folder.resolve().name if folder.is_dir() else _PREFIX + _place(source)


HUGGING_FACE = bench.Loader(
    name="hf",
    summary="hf:NAME or a folder: an image classifier of transformers, or a zero-shot model",
    params=Prompts,
    missing="" if find_spec("transformers") else "Run: pip install transformers",
    accepts=_accepts,
    load=_load,
    card=_card,
)
