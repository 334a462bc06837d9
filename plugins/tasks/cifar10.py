"""CIFAR-10's test images (Krizhevsky 2009), for models that were trained on its training images."""

import torch

import bench

from .parquet_images import ParquetImages
from .protocol import SplitSeed, split_three_ways

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_FILES = ParquetImages("CIFAR-10", "uoft-cs/cifar10", "label", CLASSES)


def load(setup: bench.TaskSetup) -> bench.Dataset:
    if setup.image_size not in (None, 32):
        raise bench.BenchError("CIFAR-10's images are 32×32 pixels. Leave out --image-size.")
    if setup.folder is None:
        raise bench.BenchError(f"There is no $BENCH_DATA/cifar10. {_FILES.advice}")
    source, classes = _FILES.read(setup.folder, "test")
    samples = bench.Split(source, torch.eye(len(CLASSES))[classes])
    fifth = len(samples) // 5
    train, val, test = split_three_ways(samples, setup.params.split, val=fifth, test=fifth)
    return bench.Dataset(
        labels=bench.Labels(CLASSES, tuple(range(len(CLASSES))), exclusive=True),
        train=train,
        val=val,
        test=test,
        models=("resnet2b",),
        norm="linf",
        eps=(2 / 255,),
        samples=min(1000, len(test)),
        notes=(
            f"CIFAR-10's test images are divided into {len(train)} for fitting, {len(val)} for "
            f"validation and {len(test)} for attack (split {setup.params.split}).",
        ),
    )


TASK = bench.Task(
    name="cifar10",
    summary="CIFAR-10's test images, in parts for fitting, validation and attack",
    params=SplitSeed,
    load=load,
)
