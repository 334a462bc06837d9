"""The built-in models."""

import bench

from . import adversarial, cnn, pretrained, resnet, small


@bench.hookimpl
def register_models() -> list[bench.Model]:
    return [*small.MODELS, *adversarial.MODELS, *cnn.MODELS, *resnet.MODELS, pretrained.TIMM]
