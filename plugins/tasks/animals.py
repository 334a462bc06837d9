"""ANIMALS of Melacci et al.: photos of seven species, with Winston's attributes and rules."""

from pathlib import Path

from pydantic import Field

import bench

from .protocol import PAPER_SIZE, PaperProtocol, label_matrix, paper_dataset, split_three_ways

_BIRD = ("bird", "feathers", "layeggs")
_MAMMAL = ("mammal", "hair", "milk")
_CAT = (*_MAMMAL, "carnivore", "meat", "claws", "pointedteeth", "forwardeyes", "tawny")
_HOOFED = (*_MAMMAL, "ungulate", "hoofs")
# The rules entail no attribute from a species. These agree with the vectors that one of the
# paper's authors uses in Knowledge-driven Active Learning.
SPECIES = {
    "albatross": (*_BIRD, "fly", "goodflier"),
    "cheetah": (*_CAT, "darkspots"),
    "giraffe": (*_HOOFED, "cud", "eventoed", "longlegs", "longneck", "tawny", "darkspots"),
    "ostrich": (*_BIRD, "longlegs", "longneck", "black"),
    "penguin": (*_BIRD, "swim", "blackwhite"),
    "tiger": (*_CAT, "blackstripes"),
    "zebra": (*_HOOFED, "white", "blackstripes"),
}
NAMES = (*SPECIES, *sorted({name for attributes in SPECIES.values() for name in attributes}))


class AnimalsProtocol(PaperProtocol):
    unknown_percent: float = Field(90, ge=0, lt=100)
    """%P: how many of a labelled sample's labels are unknown."""


def load(setup: bench.TaskSetup) -> bench.Dataset:
    size = setup.image_size or PAPER_SIZE
    photos = _photos(setup.folder)
    y = label_matrix(([species, *SPECIES[species]] for species in photos.values()), NAMES)
    samples = bench.Split(bench.ImageFiles(list(photos), size), y)
    # The paper tests on 15%. A small collection gives up to 20%, to reach 200 photos.
    share = round(0.15 * len(samples))
    tested = max(share, min(200, len(samples) // 5))
    train, val, test = split_three_ways(samples, setup.params.split, val=share, test=tested)
    return paper_dataset(
        "animals",
        setup.params,
        bench.Labels(NAMES, tuple(range(len(SPECIES))), exclusive=True),
        (train, val, test),
        lambdas=(0.01, 1),
        epochs=(1000, 1000),
        eps=0.5,
        notes=(
            f"ε applies to {size}×{size} photos in [0, 1].",
            f"The {len(samples)} photos are not the paper's own. Where each species comes from "
            "other collections, class is confounded with source.",
        ),
    )


def _photos(folder: Path | None) -> dict[Path, str]:
    """The species on each photo."""
    layout = f"a folder of photos for each of {', '.join(SPECIES)}"
    if folder is None or not folder.is_dir():
        raise bench.BenchError(
            f"The animal photos have no download. Give --data a folder that holds {layout}."
        )
    subfolders = {path.name.casefold(): path for path in folder.iterdir() if path.is_dir()}
    photos: dict[Path, str] = {}
    for species in SPECIES:
        found = bench.ImageFiles.under(subfolders[species]) if species in subfolders else []
        if not found:
            raise bench.BenchError(f"{folder / species} has no photos. {folder} needs {layout}.")
        photos |= dict.fromkeys(found, species)
    return photos


TASK = bench.Task(
    name="animals",
    summary="Photos of seven species, with 26 attributes; a folder of class folders",
    params=AnimalsProtocol,
    load=load,
)
