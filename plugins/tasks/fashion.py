"""Outfits as collages of Fashion-MNIST items (Govindarajulu and White, Experiment 1)."""

import hashlib
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import torch
from torch import Tensor

import bench

from .idx import idx_names, read_idx
from .protocol import Protocol, supervision_note

ITEMS = (
    *("t-shirt", "trouser", "pullover", "dress", "coat"),
    *("sandal", "shirt", "sneaker", "bag", "ankle boot"),
)
MOST_ITEMS = 5
GRID = 3
DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
HOME = "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion"
SHA256 = {
    "train-images": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
    "train-labels": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
    "t10k-images": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
    "t10k-labels": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
}


@dataclass(frozen=True)
class _Collages:
    """`cells` [N, 9] holds the row in `images` of each cell's item, or −1 where it is empty."""

    images: Tensor
    cells: Tensor

    def __len__(self) -> int:
        return len(self.cells)

    def read(self, rows: Tensor) -> Tensor:
        cells = self.cells[rows]
        tiles = self.images[cells] * (cells >= 0)[..., None, None]
        grid = tiles.view(-1, GRID, GRID, 28, 28).transpose(2, 3)
        return grid.reshape(-1, 1, GRID * 28, GRID * 28) / 255

    def digest(self) -> str:
        content = self.images.numpy().tobytes() + self.cells.numpy().tobytes()
        return hashlib.sha256(content).hexdigest()


def outfit_knowledge() -> bench.Knowledge:
    return bench.Knowledge.from_file(Path(__file__).with_suffix(".p"), ITEMS)


def collages(images: Tensor, classes: Tensor, count: int, seed: int) -> bench.Split:
    """Each shows an outfit that the theory allows, one item of each class in it, in any cells."""
    vectors = torch.tensor(list(product((0, 1), repeat=len(ITEMS))))
    outfits = vectors[(outfit_knowledge().loss(vectors) == 0) & (vectors.sum(1) <= MOST_ITEMS)]
    generator = torch.Generator().manual_seed(seed)
    y = outfits[torch.randint(len(outfits), (count,), generator=generator)]
    pools = [(classes == item).nonzero()[:, 0] for item in range(len(ITEMS))]
    drawn = [pool[torch.randint(len(pool), (count,), generator=generator)] for pool in pools]
    worn = torch.stack(drawn, 1).masked_fill(y == 0, -1).topk(GRID**2).values
    places = torch.rand(count, GRID**2, generator=generator).argsort(1)
    return bench.Split(_Collages(images, worn.gather(1, places)), y)


def fashion_folder(given: Path | None) -> Path:
    """The given folder, or else Debian's copy, or else a download."""
    if given is not None or DEBIAN_FOLDER.is_dir():
        return given or DEBIAN_FOLDER
    folder = Path(torch.hub.get_dir()) / "fashion-mnist"
    folder.mkdir(parents=True, exist_ok=True)
    try:
        for name in (*idx_names("train"), *idx_names("t10k")):
            if not (folder / name).exists():
                checksum = SHA256[name.partition("-idx")[0]]
                torch.hub.download_url_to_file(f"{HOME}/{name}", str(folder / name), checksum)
    except (OSError, RuntimeError) as error:
        raise bench.BenchError(
            f"Fashion-MNIST could not be downloaded ({error}). Install Debian's "
            "dataset-fashion-mnist, or give --data the folder of its four IDX files."
        ) from error
    return folder


def load(setup: bench.TaskSetup) -> bench.Dataset:
    if setup.image_size not in (None, GRID * 28):
        raise bench.BenchError("The collages are 84×84 pixels. Leave out --image-size.")
    folder, seed = fashion_folder(setup.folder), 3 * setup.params.split
    images, classes = read_idx(folder, "train")
    held = len(images) // 6  # so that no item of a validation collage is trained on
    return bench.Dataset(
        labels=bench.Labels(ITEMS, tuple(range(len(ITEMS))), exclusive=False),
        train=collages(images[held:], classes[held:], 20_000, seed),
        val=collages(images[:held], classes[:held], 500, seed + 1),
        test=collages(*read_idx(folder, "t10k"), 10_000, seed + 2),
        knowledge=outfit_knowledge(),
        labelled_percent=setup.params.labelled_percent,
        unknown_percent=setup.params.unknown_percent,
        models=("cnn", "cnn+c"),
        norm="l2",
        eps=(0.25,),
        samples=200,
        notes=("ε applies to 84×84 collages in [0, 1].", supervision_note(setup.params)),
    )


FASHION = bench.Task(
    name="fashion",
    summary="Multi-label collages of Fashion-MNIST items, with a first-order theory of outfits",
    params=Protocol,
    load=load,
)
