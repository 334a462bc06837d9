"""Published classifiers and their test images, read from `$BENCH_DATA`.

Each function here can be given to `bench run --model benchmarks/published.py:NAME`.
"""

import gzip
import io
import os
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torch import Tensor, nn

from bench_plugins.models.resnet2b import Normalise, resnet2b


def mnist_test_images(samples: int) -> tuple[Tensor, Tensor]:
    return mnist_images("t10k", samples)


def mnist_images(part: str, samples: int | None = None) -> tuple[Tensor, Tensor]:
    """The first images of "train" or "t10k", [N, 1, 28, 28] in [0, 1], and their classes."""
    folder = Path(os.environ["BENCH_DATA"]) / "mnist"
    pixels = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())
    classes = gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    x = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 1, 28, 28)[:samples]
    y = np.frombuffer(classes, np.uint8, offset=8)[:samples]
    return torch.tensor(x).float() / 255, torch.tensor(y).long()


def cifar10_test_images(samples: int) -> tuple[Tensor, Tensor]:
    """The first `samples` test images, [N, 3, 32, 32] in [0, 1], and their classes."""
    import pyarrow.parquet as pq

    table = pq.read_table(Path(os.environ["BENCH_DATA"]) / "cifar10" / "test.parquet")[:samples]
    files = table.flatten()["img.bytes"].to_pylist()
    x = _batch([Image.open(io.BytesIO(file)) for file in files])
    return x, torch.tensor(table["label"].to_pylist())


def animal_photos(samples: int) -> Tensor:
    """[N, 3, 224, 224] in [0, 1]: a photo of each species in turn."""
    paths = (Path(os.environ["BENCH_DATA"]) / "animals").glob("*/*.jpg")
    in_turn = sorted(paths, key=lambda path: path.stem.rsplit("_", 1)[::-1])[:samples]
    return _batch([ImageOps.fit(Image.open(path), (224, 224)) for path in in_turn])


def cifar10_resnet2b() -> nn.Module:
    return _with_weights(resnet2b(), "cifar10_resnet2b")


def imagenet_resnet18() -> nn.Module:
    """`timm:resnet18.a1_in1k`, from the hub."""
    import timm

    network = timm.create_model("resnet18.a1_in1k", pretrained=True)
    mean, deviation = (network.pretrained_cfg[name] for name in ("mean", "std"))
    return nn.Sequential(Normalise(mean, deviation), network).eval()


def mnist_cnn_a_adv() -> nn.Module:
    return _with_weights(_wong_cnn(), "mnist_cnn_a_adv")


def mnist_wong2018_certified() -> nn.Module:
    return _with_weights(_wong_cnn(), "mnist_wong2018_certified")


def mnist_wong2020_fgsm() -> nn.Module:
    return _with_weights(_wong_cnn(), "mnist_wong2020_fgsm")


def mnist_smallcnn_trades() -> nn.Module:
    return _with_weights(_small_cnn(), "mnist_smallcnn_trades")


def mnist_smallcnn_standard() -> nn.Module:
    return _with_weights(_small_cnn(), "mnist_smallcnn_standard")


def _batch(images: list[Image.Image]) -> Tensor:
    pixels = np.stack([np.asarray(image.convert("RGB")) for image in images])
    return torch.tensor(pixels).permute(0, 3, 1, 2).contiguous().float() / 255


def _wong_cnn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 4, stride=2, padding=1), nn.ReLU(),
        nn.Conv2d(16, 32, 4, stride=2, padding=1), nn.ReLU(),
        nn.Flatten(), nn.Linear(32 * 7 * 7, 100), nn.ReLU(), nn.Linear(100, 10),
    )  # fmt: skip


def _small_cnn() -> nn.Module:
    features = OrderedDict(
        conv1=nn.Conv2d(1, 32, 3), relu1=nn.ReLU(),
        conv2=nn.Conv2d(32, 32, 3), relu2=nn.ReLU(), pool1=nn.MaxPool2d(2),
        conv3=nn.Conv2d(32, 64, 3), relu3=nn.ReLU(),
        conv4=nn.Conv2d(64, 64, 3), relu4=nn.ReLU(), pool2=nn.MaxPool2d(2),
    )  # fmt: skip
    head = OrderedDict(
        fc1=nn.Linear(64 * 4 * 4, 200), relu1=nn.ReLU(),
        fc2=nn.Linear(200, 200), relu2=nn.ReLU(), fc3=nn.Linear(200, 10),
    )  # fmt: skip
    parts = OrderedDict(
        feature_extractor=nn.Sequential(features), flat=nn.Flatten(), classifier=nn.Sequential(head)
    )
    return nn.Sequential(parts)


def _with_weights(network: nn.Module, name: str) -> nn.Module:
    path = Path(os.environ["BENCH_DATA"]) / "models" / f"{name}.safetensors"
    network.load_state_dict(load_file(path))
    return network.eval()
