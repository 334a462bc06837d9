"""Tells from its configuration what kind of model of transformers it is."""

import re
from typing import Any

import bench

from .model_files import TEXT

_PER_PIXEL = re.compile(r"Segmentation|DepthEstimation|Detection|Matting|^Sam\w*Model$")


def is_zero_shot(config: Any) -> bool:
    """Whether it has a tower for images and one for text, and no head of its own."""
    from transformers.models.auto import modeling_auto

    towers = modeling_auto.MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING_NAMES
    return config.model_type in towers and _saved_as(config) in ("", towers[config.model_type])


def require_image_classifier(source: str, config: Any) -> None:
    from transformers import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING

    kind = _saved_as(config)
    is_known = type(config) in MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
    if is_zero_shot(config) or (is_known and (not kind or "ForImageClassification" in kind)):
        return
    kind = kind or config.model_type
    refuse_unsupported(source, kind, takes_tokens=_reads_text_alone(config))
    raise bench.BenchError(
        f"{source} is a {kind}, not an image classifier. Give a model that was saved as a "
        "…ForImageClassification, or a zero-shot model such as CLIP."
    )


def refuse_unsupported(source: str, kind: str, takes_tokens: bool) -> None:
    """`kind` is the name of the model's class."""
    if _PER_PIXEL.search(kind):
        raise bench.BenchError(
            f"{source} is a {kind}, which answers for each pixel or region. Segmentation and "
            "detection are not supported. Give a model with one answer for each image."
        )
    if takes_tokens:
        raise bench.BenchError(
            f"{source} is a {kind}, which takes text. Give an image classifier. {TEXT}"
        )


def _saved_as(config: Any) -> str:
    return str((config.architectures or [""])[0])


def _reads_text_alone(config: Any) -> bool:
    """Models of speech have a vocabulary too, but another main input."""
    from transformers import MODEL_MAPPING

    if type(config) not in MODEL_MAPPING or hasattr(config, "vision_config"):
        return False
    main_input = getattr(MODEL_MAPPING[type(config)], "main_input_name", "")
    return hasattr(config, "vocab_size") and main_input == "input_ids"
