"""The built-in models."""

import bench

from . import adversarial, cnn, convnet, pretrained, resnet, resnet2b, small


@bench.hookimpl
def register_models() -> list[bench.Model]:
    return [
        *small.MODELS,
        *adversarial.MODELS,
        *cnn.MODELS,
        *convnet.MODELS,
        *resnet.MODELS,
        resnet2b.MODEL,
        pretrained.TIMM,
    ]
