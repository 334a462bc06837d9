"""PASCAL-Part (Chen et al. 2014): 20 objects, which may share a photo, and 44 of their parts."""

import re
from pathlib import Path

import numpy as np
from pydantic import Field

import bench

from .protocol import PAPER_SIZE, PaperProtocol, label_matrix, paper_dataset, split_three_ways

_OBJECTS = """aeroplane bicycle bird boat bottle bus car cat chair cow dog horse motorbike person
    pottedplant sheep sofa table train tvmonitor"""
_PARTS = """aeroplane_body arm backside beak bottle_body cap chainwheel coach door ear ebrow engine
    eye foot frontside hair hand handlebar head headlight hoof horn leftside leg mirror mouth muzzle
    neck nose paw plant plate pot rightside roofside saddle screen stern tail torso train_head wheel
    window wing"""
OBJECTS = tuple(_OBJECTS.split())
NAMES = (*OBJECTS, *_PARTS.split())

# The annotations tell left from right, front from back and upper from lower. The labels don't.
_MERGED = {
    r"[lr](eye|ear|ebrow|hand|foot|wing|horn)": r"\1",
    r"(?:left|right)(mirror)": r"\1",
    r"[lrfbu]+(leg|arm|wheel)": r"\1",
    r"[lr][fb]pa": "paw",
    r"[lr][fb]ho": "hoof",
    r"[fb]liplate": "plate",
    r"[hc]((?:front|back|left|right|roof)side)": r"\1",
}


class PascalProtocol(PaperProtocol):
    unknown_percent: float = Field(70, ge=0, lt=100)
    """%P: how many of a labelled sample's labels are unknown."""


def part_label(owner: str, part: str) -> str:
    """The label of a part as the annotations name it, such as `lfuleg` or `wheel_2`."""
    part = re.sub(r"_\d+$", "", part)
    if part == "body" or (owner, part) == ("train", "head"):
        return f"{owner}_{part}"
    for pattern, label in _MERGED.items():
        if match := re.fullmatch(pattern, part):
            return match.expand(label)
    return part


def annotated_labels(path: Path) -> set[str]:
    """The objects and parts in one annotation file."""
    from scipy.io import loadmat

    found = set()
    try:
        objects = loadmat(path, squeeze_me=True)["anno"]["objects"].item()
        for thing in np.atleast_1d(objects):
            owner = "table" if thing["class"] == "diningtable" else str(thing["class"])
            parts = np.atleast_1d(thing["parts"])
            found |= {owner, *(part_label(owner, part["part_name"]) for part in parts)}
    except Exception as error:
        raise bench.BenchError(
            f"{path} is not a PASCAL-Part annotation ({error}). Download it again."
        ) from error
    if strange := found - set(NAMES):
        raise bench.BenchError(
            f"{path} names {', '.join(sorted(strange))}, which PASCAL-Part does not have. "
            "Use the published annotations."
        )
    return found


def load(setup: bench.TaskSetup) -> bench.Dataset:
    size = setup.image_size or PAPER_SIZE
    annotations = sorted(_subfolder(setup.folder, "Annotations_Part").glob("[!.]*.mat"))
    images = _subfolder(setup.folder, "JPEGImages")
    # Squeezed and not cropped: a crop would cut off objects that the labels name.
    photos = bench.ImageFiles([images / f"{p.stem}.jpg" for p in annotations], size, crop=False)
    samples = bench.Split(photos, label_matrix(map(annotated_labels, annotations), NAMES))
    share = round(0.15 * len(samples))
    train, val, test = split_three_ways(samples, setup.params.split, val=share, test=share)
    return paper_dataset(
        "pascal_part",
        setup.params,
        bench.Labels(NAMES, tuple(range(len(OBJECTS))), exclusive=False),
        (train, val, test),
        lambdas=(0.1, 1),
        epochs=(500, 250),
        eps=1.0,
        notes=(
            f"ε applies to {size}×{size} photos in [0, 1].",
            f"There are {len(train)} training images.",
        ),
    )


def _subfolder(folder: Path | None, name: str) -> Path:
    """The folder `name`, also where the archives put it, as in VOCdevkit/VOC2010/JPEGImages."""
    for depth in range(4):
        if folder and (found := sorted(folder.glob("*/" * depth + name))):
            return found[0]
    raise bench.BenchError(
        f"PASCAL-Part's folder {name} is missing. Unpack the PASCAL-Part annotations and the "
        "VOC 2010 images into one folder, and give it to --data."
    )


TASK = bench.Task(
    name="pascal_part",
    summary="20 objects that do not exclude each other, and 44 parts; the published layout",
    params=PascalProtocol,
    load=load,
)
