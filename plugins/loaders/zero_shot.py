"""CLIP (Radford et al. 2021), SigLIP (Zhai et al. 2023) and their like, as classifiers."""

import hashlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

import bench

from .prompts import SLOT

_TEXT_TOWER = ("text_model", "text_projection")
_PROMPTS_AT_ONCE = 64
_ROUNDING = 1e-4
"""Of a cosine: float32 sums in another order differ by less."""


class ZeroShotClassifier(nn.Module):
    """From normalised images [B, 3, height, width] to the library's `logits_per_image`."""

    def __init__(self, towers: Any, embeddings: Tensor) -> None:
        """`embeddings` [classes, width] have length 1."""
        super().__init__()
        self.towers = towers
        scale, bias = _scale_and_bias(towers)
        # A linear layer, for the defences that read the last one. Its tensors are no parameters
        # and in no checkpoint, so that neither training nor --weights can replace the prompts.
        self.head = nn.Linear(embeddings.shape[1], len(embeddings))
        del self.head.weight, self.head.bias
        self.head.register_buffer("weight", scale * embeddings, persistent=False)
        self.head.register_buffer("bias", torch.full((len(embeddings),), bias), persistent=False)
        # Their last digits depend on the number of threads, which must not stop a resume.
        vars(self.head)["derived_buffers"] = ("weight", "bias")

    def forward(self, x: Tensor) -> Tensor:
        features = self.towers.get_image_features(**_image_inputs(self.towers.config, x))
        return self.head(normalize(features.pooler_output, dim=1))


def takes_patches(config: Any) -> bool:
    """SigLIP 2's NaFlex models do. Its models of one fixed size have the type `siglip`."""
    return bool(config.model_type == "siglip2")


def has_thresholds(config: Any) -> bool:
    """Whether it was trained through a sigmoid for each pair, so that a score of 0 means 50%."""
    return "siglip" in config.model_type


def _image_inputs(config: Any, x: Tensor) -> dict[str, Tensor]:
    if not takes_patches(config):
        return {"pixel_values": x}
    side = config.vision_config.patch_size
    patches = x.unfold(2, side, side).unfold(3, side, side).permute(0, 2, 3, 4, 5, 1)
    batch, rows, columns = patches.shape[:3]
    return {
        "pixel_values": patches.reshape(batch, rows * columns, -1),
        "pixel_attention_mask": x.new_ones(batch, rows * columns, dtype=torch.int32),
        "spatial_shapes": torch.tensor([[rows, columns]], device=x.device).expand(batch, 2),
    }


def _scale_and_bias(towers: Any) -> tuple[float, float]:
    scale = towers.logit_scale.exp() if hasattr(towers, "logit_scale") else 1 / towers.temperature
    return scale.item(), towers.logit_bias.item() if hasattr(towers, "logit_bias") else 0.0


@torch.no_grad()
def zero_shot_classifier(
    towers: Any,
    tokenizer: Any,
    templates: Sequence[str],
    words: Sequence[str],
    size: Sequence[int],
) -> tuple[ZeroShotClassifier, str]:
    """For images of that `size`. The text tower runs here alone, and is removed from `towers`.

    The second result is a hash of the prompts' tokens and the text tower's weights.
    """
    identity, sums = hashlib.sha256(), []
    for template in templates:
        prompts = [template.replace(SLOT, word) for word in words]
        tokens = _tokens(towers.config, tokenizer, prompts)
        _refuse_same_tokens(tokens["input_ids"], prompts)
        identity.update(repr(tokens["input_ids"].tolist()).encode())
        sums.append(_embeddings(towers, tokens))
    first = {name: values[:2] for name, values in tokens.items()}
    _require_own_logits(towers, first, sums[-1][:2], size)
    for name in _TEXT_TOWER:
        if hasattr(towers, name):
            for tensor in getattr(towers, name).state_dict().values():
                identity.update(tensor.contiguous().numpy())
            delattr(towers, name)
    # Several prompts for a class are averaged as embeddings, as by Radford et al..
    classifier = ZeroShotClassifier(towers, normalize(torch.stack(sums).mean(0), dim=1))
    return classifier.eval(), identity.hexdigest()


def _tokens(config: Any, tokenizer: Any, prompts: list[str]) -> dict[str, Tensor]:
    most = config.text_config.max_position_embeddings
    for prompt, ids in zip(prompts, tokenizer(prompts)["input_ids"], strict=True):
        if len(ids) > most:
            raise bench.BenchError(
                f"The prompt '{prompt[:80]}…' has {len(ids)} tokens, and the model reads {most}. "
                "Shorten the template or the class name."
            )
    # SigLIP reads a text's embedding at the last position, so it needs the padding of its training.
    full = {"padding": "max_length", "max_length": most}
    padding = full if has_thresholds(config) else {"padding": True}
    return dict(tokenizer(prompts, return_tensors="pt", **padding))


def _refuse_same_tokens(ids: Tensor, prompts: list[str]) -> None:
    seen: dict[tuple[int, ...], str] = {}
    for row, prompt in zip(map(tuple, ids.tolist()), prompts, strict=True):
        if row in seen:
            raise bench.BenchError(
                f"The model's tokenizer reads '{seen[row]}' and '{prompt}' alike, so those classes "
                "would always tie. Rename one, or check that the tokenizer is saved with the model."
            )
        seen[row] = prompt


def _embeddings(towers: Any, tokens: dict[str, Tensor]) -> Tensor:
    """[prompts, width], of length 1."""
    parts = []
    for start in range(0, len(tokens["input_ids"]), _PROMPTS_AT_ONCE):
        batch = {name: values[start : start + _PROMPTS_AT_ONCE] for name, values in tokens.items()}
        parts.append(towers.get_text_features(**batch).pooler_output)
    return normalize(torch.cat(parts), dim=1)


def _require_own_logits(
    towers: Any, tokens: dict[str, Tensor], embeddings: Tensor, size: Sequence[int]
) -> None:
    """The library has many such models, and not each one's score need be a scaled cosine."""
    x = torch.rand(1, 3, *size, generator=torch.Generator().manual_seed(0))
    own = towers(**tokens, **_image_inputs(towers.config, x)).logits_per_image
    ours = ZeroShotClassifier(towers, embeddings)(x)
    if not torch.allclose(ours, own, atol=_ROUNDING * abs(_scale_and_bias(towers)[0])):
        raise bench.BenchError(
            f"The scores of {type(towers).__name__} are not the scaled cosines of its embeddings. "
            "Write a module that returns its logits_per_image, and give it as FILE.py:FUNCTION."
        )


def decision_rule(source: str, config: Any, dataset: bench.Dataset) -> tuple[bool, list[str]]:
    """Whether the highest score wins, and what the table must say of that."""
    labels = dataset.labels
    if len(labels.main) < 2 and dataset.one_class_each:
        raise bench.BenchError(
            f"The data has only the class '{labels.names[0]}', so {source} has nothing to choose "
            "from. List it with the other classes in `labels`."
        )
    if not has_thresholds(config):
        if not labels.exclusive:
            raise bench.BenchError(
                f"The scores of {source} only rank the classes, so it has no threshold for each "
                "label. Give each sample one class and leave out --multi-label, or use SigLIP."
            )
        if len(labels.main) < len(labels.names):
            return True, ["Its scores only rank, so they say little of labels that are no class."]
        return True, []
    if not labels.exclusive:
        return False, ["A label is on where its sigmoid is above 50%."]
    if "exclusive" in dataset.assumed and not dataset.one_class_each:
        raise bench.BenchError(
            f"{source} gives each label a probability of its own, and each test sample has exactly "
            "one label. Give --exclusive if the highest score is its answer, or --multi-label if "
            "each label is on above 50%."
        )
    return True, ["The highest score wins, even if its sigmoid is under 50%."]
