"""The user's own image files, with the labels that folders or a CSV file give them."""

from dataclasses import replace
from pathlib import Path

import torch

from ...errors import BenchError
from ..dataset import Dataset
from ..domain import Domain
from ..from_splits import dataset_from_splits, with_open_classes
from ..label_matrices import as_matrix, as_target, implied_names, is_signed, label_names
from ..labels import Labels
from ..model_card import UNPREPARED_NOTE, ModelCard
from ..published_classes import as_outputs, can_be_outputs
from ..split import Split
from ..spreadsheets import CSV_SUFFIXES
from .class_order import ORDER_FILE, in_listed_order
from .files import ImageFiles, is_stray
from .folders import read_folders
from .label_file import ImageLabels, read_label_file

_LABEL_FILES = [f"labels{suffix}" for suffix in CSV_SUFFIXES]


def labels_of_folder(folder: Path) -> ImageLabels:
    """Reads a folder's labels. Class folders take precedence over a CSV file beside them."""
    entries = [path for path in sorted(folder.iterdir()) if not is_stray(path)]
    tables = [path for path in entries if path.name.lower().endswith(CSV_SUFFIXES)]
    # `gunzip -k` leaves the archive beside its content.
    tables = [path for path in tables if path.with_suffix("") not in tables]
    named = [path for path in tables if path.name.lower() in _LABEL_FILES]
    named = named or [path for path in entries if path.name.lower() == "labels.xlsx"]
    if named or (tables and sum(path.is_dir() for path in entries) < 2):
        if len(named or tables) > 1:
            raise BenchError(
                f"{folder} has several CSV files. Give --data the one with the labels."
            )
        return read_label_file((named or tables)[0])
    return read_folders(folder)


def dataset_from_images(
    table: ImageLabels, path: Path, size: int | None, domain: Domain, card: ModelCard | None
) -> Dataset:
    images, target = ImageFiles(table.files, size, card=card), as_target(table.y, f"{path}: class")
    images = images if domain.is_unit else images.scaled_to(domain)
    names = None if table.labels is None else label_names(table.labels)
    if is_signed(target[table.splits != "train"], [target]):
        target = target.astype(str)
    matched = False
    order = (path if path.is_dir() else path.parent) / ORDER_FILE
    if order.is_file():
        target, names = in_listed_order(order, target, names or ())
    elif card and (matched := can_be_outputs([target], card)):
        advice = f"list the model's outputs in {ORDER_FILE}"
        target = as_outputs(target, names or (), card, str(path), advice)
        names = tuple(its[0] for its in card.labels)
    numbered = names is None and target.dtype.kind == "i"
    names = implied_names([target]) if names is None else names
    if target.ndim == 1 and len(names) < 2:
        raise BenchError(f"{path} has only the class '{''.join(names)}'. Give at least two.")
    layout = Labels(names, tuple(range(len(names))), exclusive=False)
    samples = Split(images, as_matrix(target, str(path), layout))
    splits = {name: samples[torch.from_numpy(table.splits == name)] for name in set(table.splits)}
    channels, height, width = samples[:1].inputs().shape[1:]
    pixels = (
        f"ε applies to {height}×{width} {'grey' if channels == 1 else 'RGB'} images in {domain}"
    )
    if images.recipe:
        pixels += (
            f", after the publisher's resizing and crop ({images.recipe}) and before the "
            "model's normalisation"
        )
    notes = [f"{pixels}."]
    if card and not images.recipe:
        notes.append(UNPREPARED_NOTE)
    if "test" not in splits:
        if "val" not in splits:
            raise BenchError(f"{path} has only training images. Add a test or val split.")
        splits["test"] = splits.pop("val")
        notes.append("There is no test split, so the val split is evaluated.")
    if skipped := [file for file in table.skipped if file != order]:
        notes.append(
            f"Files skipped, as no images or without a label: {len(skipped):,}, "
            f"such as {skipped[0].parent.name}/{skipped[0].name}."
        )
    dataset = dataset_from_splits(splits, layout, None, target.ndim == 1)
    dataset = replace(dataset, notes=(*notes, *dataset.notes), domain=domain)
    if not (order.is_file() or matched):
        dataset = replace(dataset, assumed=dataset.assumed | {"classes"})
    return with_open_classes(dataset, target) if numbered else dataset
