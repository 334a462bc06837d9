"""Models from timm, with the normalisation inside, so that ε applies to the inputs as given."""

from functools import partial
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

import bench


class Preparation(nn.Module):
    """Enlarges images to `size`, if given, and normalises them. Grey becomes RGB.

    The domain's bounds stand for black and white.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, config: dict[str, Any], size: int | tuple[int, ...] | None, domain: bench.Domain
    ) -> None:
        super().__init__()
        self.resize = nn.Identity() if size is None else nn.Upsample(size, mode="bilinear")
        low, high = torch.tensor(domain.bounds, dtype=torch.float32).T[..., None, None]
        mean, std = (torch.tensor(config[name])[:, None, None] for name in ("mean", "std"))
        self.register_buffer("mean", low + mean * (high - low), persistent=False)
        self.register_buffer("std", std * (high - low), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        normalised = (self.resize(x) - self.mean) / self.std
        return normalised.contiguous(memory_format=torch.channels_last)


def timm_model(name: str, setup: bench.ModelSetup, **options: Any) -> Any:
    import timm

    if len(setup.input_shape) != 3 or setup.input_shape[0] not in (1, 3):
        raise bench.BenchError(
            f"{name} takes images [channels, height, width] with 1 or 3 channels, not inputs of "
            f"shape {setup.input_shape}. Put the channels first, or use the model 'small'."
        )
    try:
        return timm.create_model(name, **options).eval()
    except Exception as error:
        raise bench.BenchError(
            f"timm cannot load '{name}' ({error}). Check the name against timm.list_pretrained(), "
            "and that huggingface.co can be reached."
        ) from error


class Published(bench.Params):
    classes: int | None = Field(None, ge=1)
    """The number of outputs of your own checkpoint, given with --weights. Nothing is downloaded."""


def _prepare(network: Any, inputs: tuple[Tensor]) -> Tensor:
    return network.preparation(*inputs)


def _build(name: str, setup: bench.ModelSetup) -> nn.Module:
    classes = setup.params.classes
    if classes and not setup.has_weights:
        raise bench.BenchError(f"With `classes` set, timm:{name} is untrained. Give its weights.")
    network = timm_model(name, setup, pretrained=classes is None, num_classes=classes)
    config = network.pretrained_cfg
    fixed = tuple(config["input_size"][1:]) if config.get("fixed_input_size") else None
    # A hook and not a wrapper, so that layers and checkpoints keep timm's names.
    network.preparation = Preparation(
        config, fixed or setup.dataset.upsample_to, setup.dataset.domain
    )
    network.register_forward_pre_hook(_prepare)
    return network


def _variant(name: str) -> bench.Model:
    return bench.Model(
        name=f"timm:{name}",
        title=name,
        params=Published,
        build=partial(_build, name),
        weights_advice=f"For another number of classes, add --set timm:{name}.classes=N.",
    )


def _is_timm_name(name: str) -> bool:
    import timm

    return bool(timm.is_model(name))


def _unnamed(setup: bench.ModelSetup) -> nn.Module:
    raise bench.BenchError("Name the timm model, as in timm:resnet50.a1_in1k.")


TIMM = bench.Model(
    name="timm",
    summary="timm:NAME is that pretrained classifier, as published",
    params=Published,
    build=_unnamed,
    variant=_variant,
    recognises=_is_timm_name,
)
