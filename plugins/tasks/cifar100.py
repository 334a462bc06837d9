"""CIFAR-100 (Krizhevsky 2009): 100 main classes, their 20 superclasses, and the hierarchy."""

from pathlib import Path

from pydantic import Field

import bench

from .parquet_images import ParquetImages
from .protocol import PAPER_SIZE, PaperProtocol, label_matrix, paper_dataset

HOME = "uoft-cs/cifar100"
"""The University of Toronto's data set on huggingface.co."""
REVISION = "aadb3af77e9048adbea6b47c21a81e47dd092ae5"

_MEMBERS = {
    "aquatic_mammals": "beaver dolphin otter seal whale",
    "fish": "aquarium_fish flatfish ray shark trout",
    "flowers": "orchid poppy rose sunflower tulip",
    "food_containers": "bottle bowl can cup plate",
    "fruit_and_vegetables": "apple mushroom orange pear sweet_pepper",
    "household_electrical_devices": "clock keyboard lamp telephone television",
    "household_furniture": "bed chair couch table wardrobe",
    "insects": "bee beetle butterfly caterpillar cockroach",
    "large_carnivores": "bear leopard lion tiger wolf",
    "large_man_made_outdoor_things": "bridge castle house road skyscraper",
    "large_natural_outdoor_scenes": "cloud forest mountain plain sea",
    "large_omnivores_and_herbivores": "camel cattle chimpanzee elephant kangaroo",
    "medium_mammals": "fox porcupine possum raccoon skunk",
    "non_insect_invertebrates": "crab lobster snail spider worm",
    "people": "baby boy girl man woman",
    "reptiles": "crocodile dinosaur lizard snake turtle",
    "small_mammals": "hamster mouse rabbit shrew squirrel",
    "trees": "maple_tree oak_tree palm_tree pine_tree willow_tree",
    "vehicles_1": "bicycle bus motorcycle pickup_truck train",
    "vehicles_2": "lawn_mower rocket streetcar tank tractor",
}
SUPERCLASS = {name: group for group, members in _MEMBERS.items() for name in members.split()}
CLASSES = tuple(sorted(SUPERCLASS))  # the data set numbers them in alphabetical order
NAMES = (*CLASSES, *_MEMBERS)
_FILES = ParquetImages("CIFAR-100", HOME, "fine_label", CLASSES)


class CifarProtocol(PaperProtocol):
    train_images: int | None = Field(None, ge=4)
    """Train on at most this many images, and validate on a quarter as many."""
    val_images: int | None = Field(None, ge=1)
    """Validate on at most this many images."""


def load(setup: bench.TaskSetup) -> bench.Dataset:
    folder, size = setup.folder or _download(), setup.image_size or PAPER_SIZE
    if not 32 <= size <= 1024:
        raise bench.BenchError(
            f"On cifar100, --image-size is the size upsampled to: from 32 to 1024, not {size}."
        )
    pool = read_split(folder, "train").shuffled(setup.params.split)
    held, limit = len(pool) // 5, setup.params.train_images or len(pool)
    train, val = pool[held:][:limit], pool[:held][: limit // 4][: setup.params.val_images]
    test = read_split(folder, "test")
    return paper_dataset(
        "cifar100",
        setup.params,
        bench.Labels(NAMES, tuple(range(len(CLASSES))), exclusive=True),
        (train, val, test),
        lambdas=(3, 10),
        epochs=(300, 100),
        tuning_rate=1e-4,
        eps=0.03,
        upsample_to=size,
        notes=(
            f"ε applies to 32×32 images in [0, 1], which pretrained models upsample to {size}.",
            f"There are {len(train)} training images.",
        ),
    )


def _download() -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(
            snapshot_download(
                HOME, repo_type="dataset", revision=REVISION, allow_patterns="*.parquet"
            )
        )
    except Exception as error:
        raise bench.BenchError(
            f"CIFAR-100 could not be downloaded ({type(error).__name__}). Fetch the parquet files "
            f"of huggingface.co/datasets/{HOME}, and give their folder to --data."
        ) from error


def read_split(folder: Path, split: str) -> bench.Split:
    source, classes = _FILES.read(folder, split)
    vectors = label_matrix(([name, SUPERCLASS[name]] for name in CLASSES), NAMES)
    return bench.Split(source, vectors[classes])


TASK = bench.Task(
    name="cifar100",
    summary="CIFAR-100 with its 20 superclasses; downloaded if it is not there",
    params=CifarProtocol,
    load=load,
)
