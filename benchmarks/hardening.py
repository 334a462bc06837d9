"""Trains fragile models on real data, and times `bench harden` on them with default settings.

    python benchmarks/hardening.py FOLDER [CASE …]

It needs `$BENCH_DATA`. The data and the fragile checkpoints are kept in FOLDER.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from bench_plugins.tasks.idx import read_idx
from bench_plugins.tasks.parquet_images import ParquetImages

HERE = Path(__file__).parent
RESNET = "timm:resnet18.a1_in1k"
Samples = tuple[Tensor, Tensor]


def cifar_cnn() -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in (3, 32), (32, 64), (64, 64):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(1024, 128), nn.ReLU(), nn.Linear(128, 10))


def held_out_cnn() -> nn.Module:
    """With strides, batch norm, GELU and global pooling, which the other small networks lack."""
    layers: list[nn.Module] = []
    for before, after in (1, 24), (24, 48), (48, 96):
        layers += [nn.Conv2d(before, after, 5, 2, 2), nn.BatchNorm2d(after), nn.GELU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(96, 10))


def mnist(folder: Path) -> list[str]:
    _save_idx(folder, _data("mnist"))
    model = f"{HERE / 'published.py'}:mnist_smallcnn_standard"
    return ["--model", model, "--data", "data.npz", "--norm", "linf", "--eps", "0.3"]


def cifar(kept: range, folder: Path) -> list[str]:
    """Ten classes of CIFAR-100."""
    files = ParquetImages("CIFAR-100", "uoft-cs/cifar100", "fine_label", [*map(str, range(100))])
    splits = []
    for split in "train", "test":
        images, classes = files.read(_data("cifar100"), split)
        rows = [row for row, one in enumerate(classes) if one in kept]
        labels = [kept.index(classes[row]) for row in rows]
        splits.append((images.read(torch.tensor(rows)), torch.tensor(labels)))
    (x, y), test = splits
    _save(folder, (x[300:], y[300:]), (x[:300], y[:300]), test)
    _train_once(folder, cifar_cnn, (x[300:], y[300:]), steps=1500, rate=2e-3, shift=4)
    model = ["--model", f"{__file__}:cifar_cnn", "--weights", "fragile.safetensors"]
    return [*model, "--data", "data.npz", "--norm", "linf", "--eps", "4/255"]


def held_out(folder: Path) -> list[str]:
    """No default was chosen with this architecture, data, norm or ε."""
    train = _save_idx(folder, Path("/usr/share/datasets/fashion-mnist"))
    _train_once(folder, held_out_cnn, train, steps=2000, rate=3e-3)
    model = ["--model", f"{__file__}:held_out_cnn", "--weights", "fragile.safetensors"]
    return [*model, "--data", "data.npz", "--norm", "l2", "--eps", "1"]


def animals(folder: Path) -> list[str]:
    """Of every 20 photos, 14 are for training, 2 for validation and 4 for the test."""
    import timm

    x, y = [], []
    species = sorted(path for path in _data("animals").iterdir() if path.is_dir())
    for label, its_folder in enumerate(species):
        for number, photo in enumerate(sorted(its_folder.glob("*.jpg"))):
            split = "test" if number % 5 == 0 else "val" if number % 10 == 1 else "train"
            copies = folder / "photos" / split / its_folder.name
            copies.mkdir(parents=True, exist_ok=True)
            shutil.copy(photo, copies)
            if split == "train":
                x.append(np.asarray(ImageOps.fit(Image.open(photo).convert("RGB"), (64, 64))))
                y.append(label)
    pixels = torch.tensor(np.stack(x)).permute(0, 3, 1, 2) / 255
    mean, deviation = (
        torch.tensor(values)[:, None, None]
        for values in (timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    )

    def build() -> nn.Module:
        return timm.create_model(RESNET.removeprefix("timm:"), True, num_classes=len(species))

    train = (pixels - mean) / deviation, torch.tensor(y)
    _train_once(folder, build, train, steps=150, rate=1e-3, shift=8)
    model = ["--model", RESNET, "--set", f"{RESNET}.classes=7", "--weights", "fragile.safetensors"]
    return [*model, "--data", "photos", "--image-size", "64", "--norm", "linf", "--eps", "1/255"]


CASES = {
    "mnist": mnist,
    "cifar-first": partial(cifar, range(10)),
    "cifar-tenth": partial(cifar, range(0, 100, 10)),
    "held-out": held_out,
    "animals": animals,
}


def _data(name: str) -> Path:
    return Path(os.environ["BENCH_DATA"]) / name


def _save_idx(folder: Path, source: Path) -> Samples:
    (x, y), (x_test, y_test) = (read_idx(source, split) for split in ("train", "t10k"))
    x, x_test = x[:, None] / 255, x_test[:, None] / 255
    _save(folder, (x[1000:], y[1000:]), (x[:1000], y[:1000]), (x_test, y_test))
    return x[1000:], y[1000:]


def _save(folder: Path, train: Samples, val: Samples, test: Samples) -> None:
    names = "x_train", "y_train", "x_val", "y_val", "x", "y"
    if not (folder / "data.npz").exists():
        np.savez(folder / "data.npz", **dict(zip(names, (*train, *val, *test), strict=True)))


def _train_once(
    folder: Path,
    build: Callable[[], nn.Module],
    train: Samples,
    steps: int,
    rate: float,
    shift: int = 0,
) -> None:
    """Ordinary training. With a `shift` in pixels, on crops and flips."""
    if (folder / "fragile.safetensors").exists():
        return
    torch.manual_seed(0)
    network = build().train()
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps)
    for step in range(steps):
        rows = torch.randint(len(train[0]), (64,))
        x, side = train[0][rows], train[0].shape[-1]
        if shift:
            top, left = torch.randint(2 * shift + 1, (2,)).tolist()
            x = pad(x, [shift] * 4, "reflect")[..., top : top + side, left : left + side]
            x = x.flip(3) if step % 2 else x
        optimiser.zero_grad()
        cross_entropy(network(x), train[1][rows]).backward()
        optimiser.step()
        schedule.step()
    save_file(network.state_dict(), folder / "fragile.safetensors")


def main(root: Path, names: list[str]) -> None:
    for name in names or CASES:
        folder = root / name
        folder.mkdir(parents=True, exist_ok=True)
        command = ["bench", "harden", *CASES[name](folder), "--out", "hardened"]
        shutil.rmtree(folder / "hardened", ignore_errors=True)
        before = os.times()
        subprocess.run(command, cwd=folder, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)
        seconds = sum(os.times()[2:4]) - sum(before[2:4])
        print(f"{name}: {seconds:.0f} CPU seconds", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
