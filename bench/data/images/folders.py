"""Images sorted into a folder for each class, perhaps under train, val and test."""

from pathlib import Path

import numpy as np

from ...errors import BenchError
from ..unsupported import TEXT, refuse_annotation_folders
from .files import ImageFiles, files_under, is_stray
from .label_file import SPLITS, ImageLabels


def read_folders(folder: Path) -> ImageLabels:
    """Classes are in the order of their names, as in torchvision, unless those are numbers."""
    children = _subfolders(folder)
    refuse_annotation_folders(folder, (child.name for child in children))
    parts = [(SPLITS.get(child.name.casefold()), child) for child in children]
    # A folder `train` that holds photos of trains, and no folders, is a class.
    if not any(split and _subfolders(part) for split, part in parts):
        parts = [("test", folder)]
    files: list[Path] = []
    classes: list[str] = []
    splits: list[str] = []
    for split, part in parts:
        if split is None:
            if ImageFiles.under(part):
                raise BenchError(f"{part} has images, but is not train, val or test. Move it.")
            continue
        found = {child.name: ImageFiles.under(child) for child in _subfolders(part)}
        _check_layout(part, found)
        for name, images in found.items():
            files += images
            classes += [name] * len(images)
            splits += [split] * len(images)
    names = tuple(sorted({child.name for s, part in parts if s for child in _subfolders(part)}))
    _refuse_two_spellings(folder, names)
    skipped = sorted(set(files_under(folder)) - set(files))
    if not all(name.isdecimal() for name in names):
        return ImageLabels(files, np.array(classes), names, np.array(splits), skipped)
    return ImageLabels(files, np.array(classes).astype(np.float64), None, np.array(splits), skipped)


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if path.is_dir() and not is_stray(path)]


def _check_layout(part: Path, found: dict[str, list[Path]]) -> None:
    refuse_annotation_folders(part, found)
    if not any(found.values()):
        if any(path.suffix.lower() == ".txt" and path.parent != part for path in files_under(part)):
            raise BenchError(f"The class folders in {part} hold text files, and no images. {TEXT}")
        raise BenchError(
            f"{part} has no class folders with images. Put each image into a folder named after "
            "its class, or give --data a CSV file of labels."
        )
    if loose := [path for path in ImageFiles.under(part) if path.parent == part]:
        raise BenchError(f"{loose[0]} is in no class folder. Move it into one, or away.")


def _refuse_two_spellings(folder: Path, names: tuple[str, ...]) -> None:
    first: dict[str, str] = {}
    for name in names:
        if first.setdefault(name.casefold(), name) != name:
            raise BenchError(
                f"{folder} has the classes '{first[name.casefold()]}' and '{name}'. Rename one."
            )
