"""ART's input preprocessors as defences, as `art:NAME`."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import bench

from .art_classes import DISTRIBUTION, art_module, construct, offered_name, params_of
from .libraries import advice_unless_installed, installed_version, needs_variant

_NEEDS_IMAGES = {
    "FeatureSqueezing": False,
    "GaussianAugmentation": False,
    "JpegCompression": True,
    "SpatialSmoothing": True,
    "TotalVarMin": True,
}
_RULE = "the adapter covers only the following, which keep the shape and need no training"
_FIXED = {
    "clip_values": (0.0, 1.0),
    "channels_first": False,
    "apply_fit": False,
    "apply_predict": True,
    "augmentation": False,
    "ratio": 1.0,
    "verbose": False,
}


class Preprocessed(nn.Module):
    """ART's preprocessor, which sees the domain as [0, 1], then the classifier.

    The backward pass goes through a stand-in, which is BPDA (Athalye et al. 2018): the same median
    in torch for SpatialSmoothing, and otherwise the identity.
    """

    def __init__(
        self, classifier: nn.Module, name: str, params: bench.Params, domain: bench.Domain
    ) -> None:
        super().__init__()
        self.classifier, self._domain = classifier, domain
        self.preprocessor = construct(_class(name), wanted=_FIXED, params=params)
        self._name, self._values = name, params.model_dump()

    def __getstate__(self) -> dict[str, Any]:
        # Unpickling ART's object would import ART on a worker, and that writes to its home folder.
        return {key: value for key, value in self.__dict__.items() if key != "preprocessor"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        art_class = _class(self._name)
        params = params_of(art_class, _FIXED, derived=())(**self._values)
        self.preprocessor = construct(art_class, wanted=_FIXED, params=params)

    def forward(self, x: Tensor) -> Tensor:
        low, width = self._domain.limits(x)[0], self._domain.width(x)
        processed = low + width * self._processed(((x.detach() - low) / width).nan_to_num())
        if x.requires_grad:
            stand_in = x
            if self._name == "SpatialSmoothing":
                smooth = median_filtered(self._domain.as_image(x), self.preprocessor.window_size)
                stand_in = self._domain.from_image(smooth, x)
            # The bracket is exactly 0, and carries the gradient.
            processed = processed + (stand_in - stand_in.detach())
        return self.classifier(processed)

    def _processed(self, x: Tensor) -> Tensor:
        image = x.ndim == 4
        if _NEEDS_IMAGES[self._name] and not image:
            raise bench.BenchError(
                f"it needs images [channels, height, width], not inputs of shape "
                f"{tuple(x.shape[1:])}. Use art:FeatureSqueezing"
            )
        if _NEEDS_IMAGES[self._name] and self._domain.channels is None:
            raise bench.BenchError(
                f"inputs of shape {tuple(x.shape[1:])} could have their channels at either end. "
                "Give --channels first or --channels last"
            )
        # Channels last is the one layout that all of them read.
        given = self._domain.as_image(x).movedim(1, -1) if image else x
        result = torch.from_numpy(np.array(self.preprocessor(given.clamp(0, 1).cpu().numpy())[0]))
        result = self._domain.from_image(result.movedim(-1, 1), x) if image else result
        return result.to(x).contiguous()


def median_filtered(x: Tensor, size: int) -> Tensor:
    """Images [B, C, H, W] filtered as by scipy: mirrored edges, and the upper of two medians."""
    for axis in (2, 3):
        padded = np.pad(np.arange(x.shape[axis]), (size // 2, (size - 1) // 2), "symmetric")
        x = x.index_select(axis, torch.from_numpy(padded).to(x.device))
    windows = x.unfold(2, size, 1).unfold(3, size, 1).flatten(4)
    return windows.kthvalue(size**2 // 2 + 1, -1).values


def family() -> bench.Defense:
    return bench.Defense(
        name="art",
        summary=f"ART's preprocessors: {', '.join(_NEEDS_IMAGES)}.",
        missing=advice_unless_installed(DISTRIBUTION),
        fit=needs_variant,
        variant=_variant,
        in_all=False,
    )


def _variant(typed: str) -> bench.Defense:
    name = offered_name(typed, "defences.preprocessor", "preprocessor", _NEEDS_IMAGES, _RULE)
    return bench.Defense(
        name=f"art:{name}",
        version=installed_version(DISTRIBUTION),
        summary=f"ART's {name}, whose documentation explains the parameters.",
        params=params_of(_class(name), _FIXED, derived=()),
        fit=partial(_fit, name),
        needs_data=False,
        in_all=False,
    )


def _class(name: str) -> Any:
    return getattr(art_module("defences.preprocessor"), name)


def _fit(name: str, setup: bench.DefenseSetup) -> Preprocessed:
    return Preprocessed(setup.classifier, name, setup.params, setup.domain)
