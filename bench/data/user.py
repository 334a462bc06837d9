"""The user's own data, from a file, a folder or arrays."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import BenchError
from .arrays import ArrayInputs, as_array
from .card import ModelCard
from .dataset import Dataset
from .domain import Domain
from .folders import read_folders
from .images import ImageFiles, is_stray
from .judgeable import require_judgeable
from .labels import UNKNOWN, Labels
from .matching import as_outputs
from .npz import read_npz
from .order import ORDER_FILE, in_listed_order
from .split import Split
from .table import NEEDS_FEATURES, Table, read_table
from .targets import as_matrix, as_target, implied_names, is_signed, label_names, main_indices

_TABLES = (".csv", ".tsv")
_SUFFIXES = {"test": "", "val": "_val", "train": "_train"}
_SIGNS = ("-1", "1")
_SIGNED_NOTE = "The classes are -1 and 1, taken to be the model's first and second."
_UNPREPARED_NOTE = "The inputs are not resized and cropped as the model's publisher does."


def read_dataset(
    path: Path | str, image_size: int | None = None, domain: Domain | None = None,
    card: ModelCard | None = None,
) -> Dataset:  # fmt: skip
    """From an `.npz` file, a CSV file of labels, or a folder with one of those or class folders."""
    path, domain = Path(path).expanduser(), domain or Domain()
    if not path.exists():
        raise BenchError(f"There is no file or folder {path}. Check --data.")
    if path.is_dir():
        return _from_images(_table_of_folder(path), path, image_size, domain, card)
    if path.suffix.lower() in _TABLES:
        return _from_images(read_table(path), path, image_size, domain, card)
    if path.suffix.lower() != ".npz":
        raise BenchError(
            f"{path} is not an .npz file, a .csv file or a folder. Give one of those. "
            f"{NEEDS_FEATURES}"
        )
    arrays, unused = read_npz(path)
    if card and card.labels:
        arrays |= _as_published(arrays, card, path)
    dataset = dataset_from_arrays(**arrays, domain=domain)
    if image_size is not None and arrays["x"].shape[-2:] != (image_size, image_size):
        raise BenchError(f"The arrays in {path} are used as they are. Leave out --image-size.")
    notes = [f"Not used from {path.name}: {', '.join(unused)}."] if unused else []
    notes += [_UNPREPARED_NOTE] if card else []
    return replace(dataset, notes=(*dataset.notes, *notes))


def _as_published(arrays: dict[str, Any], card: ModelCard, path: Path) -> dict[str, Any]:
    """The classes and `labels` as the model has them, unless the arrays describe its outputs."""
    given = [name for suffix in _SUFFIXES.values() if (name := f"y{suffix}") in arrays]
    targets = {name: as_target(arrays[name], name) for name in given}
    described = {"labels", "main"} & set(arrays) or any(y.ndim == 2 for y in targets.values())
    if described or not _can_be_outputs(list(targets.values()), card):
        return {}
    advice = "list the model's outputs in labels"
    classes = {name: as_outputs(y, (), card, str(path), advice) for name, y in targets.items()}
    return classes | {"labels": [names[0] for names in card.labels]}


def _can_be_outputs(targets: list[np.ndarray], card: ModelCard) -> bool:
    """Indices from 1 to N, or too high, are left until the model has been run."""
    numbers = all(names[0].isdecimal() for names in card.labels)
    indices = [y for y in targets if y.ndim == 1 and y.dtype.kind == "i"]
    return len(card.labels) > 1 and (numbers or all(y.max() < len(card.labels) for y in indices))


def dataset_from_arrays(
    x: Any,
    y: Any,
    *,
    x_val: Any = None,
    y_val: Any = None,
    x_train: Any = None,
    y_train: Any = None,
    labels: Any = None,
    main: Any = None,
    exclusive: Any = None,
    domain: Domain | None = None,
) -> Dataset:
    """From tensors or arrays that mean what they mean in an `.npz` file."""
    parts, domain = {}, domain or Domain()
    for split, pair in {"test": (x, y), "val": (x_val, y_val), "train": (x_train, y_train)}.items():
        x_name, y_name = f"x{_SUFFIXES[split]}", f"y{_SUFFIXES[split]}"
        if split != "test" and pair[0] is None and pair[1] is None:
            continue
        if pair[0] is None or pair[1] is None:
            raise BenchError(f"{x_name} and {y_name} go together. Give both.")
        source, target = ArrayInputs(pair[0], x_name, domain), as_target(pair[1], y_name)
        if len(source) != len(target):
            raise BenchError(
                f"{x_name} has {len(source)} rows, but {y_name} has {len(target)}. "
                "Give one label, or one row of labels, for each input."
            )
        parts[split] = source, target
        if source.array.shape[1:] != (shape := parts["test"][0].array.shape[1:]):
            raise BenchError(
                f"The inputs in {x_name} have the shape {source.array.shape[1:]}, but those in x "
                f"have {shape}. Prepare them alike."
            )
    targets = {split: target for split, (_, target) in parts.items()}
    if labels is None and all(y.shape[1:] == (1,) for y in targets.values()):
        # One column of 0 and 1 is two classes, whether the model has one logit or two.
        targets = {split: y[:, 0].astype(int) for split, y in targets.items()}
    names = implied_names(list(targets.values())) if labels is None else label_names(labels)
    if len(names) == 2:
        targets = {s: y[:, 0].astype(int) if y.shape[1:] == (1,) else y for s, y in targets.items()}
    if signed := len(names) == 2 and is_signed(targets["test"], targets.values()):
        targets = {split: y.clip(0) for split, y in targets.items()}
        names = _SIGNS if labels is None else names
    layout = Labels(names, main_indices(main, names), exclusive=False)
    splits = {
        split: Split(parts[split][0], as_matrix(y, f"y{_SUFFIXES[split]}", layout))
        for split, y in targets.items()
    }
    indices = all(y.ndim == 1 and y.dtype.kind == "i" for y in targets.values())
    dataset = _assembled(splits, layout, _as_flag(exclusive), targets["test"].ndim == 1)
    if signed:
        dataset = replace(dataset, notes=(*dataset.notes, _SIGNED_NOTE))
    elif indices and labels is None and main is None:
        dataset = _numbered(dataset, np.concatenate(list(targets.values())))
    return replace(dataset, keep_order=True, domain=domain)


def _numbered(dataset: Dataset, classes: np.ndarray) -> Dataset:
    return replace(dataset, numbered=True, lowest_class=int(classes[classes != UNKNOWN].min()))


def _table_of_folder(folder: Path) -> Table:
    """Class folders come first, so that a manifest beside them does no harm."""
    entries = [path for path in sorted(folder.iterdir()) if not is_stray(path)]
    tables = [path for path in entries if path.suffix.lower() in _TABLES]
    named = [path for path in tables if path.stem.casefold() == "labels"]
    if named or (tables and sum(path.is_dir() for path in entries) < 2):
        if len(named or tables) > 1:
            raise BenchError(
                f"{folder} has several CSV files. Give --data the one with the labels."
            )
        return read_table((named or tables)[0])
    return read_folders(folder)


def _from_images(
    table: Table, path: Path, size: int | None, domain: Domain, card: ModelCard | None
) -> Dataset:
    images, target = ImageFiles(table.files, size, card=card), as_target(table.y, f"{path}: class")
    images = images if domain.is_unit else images.scaled_to(domain)
    names = None if table.labels is None else label_names(table.labels)
    if is_signed(target[table.splits != "train"], [target]):
        target = target.astype(str)
    matched = False
    if (order := (path if path.is_dir() else path.parent) / ORDER_FILE).is_file():
        target, names = in_listed_order(order, target, names or ())
    elif card and (matched := _can_be_outputs([target], card)):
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
    notes = [f"{pixels}.", *[_UNPREPARED_NOTE] * bool(card and not images.recipe)]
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
    if not (numbered or matched):
        listed = ", ".join(names[:3]) + ", …" * (len(names) > 3)
        notes.append(f"The model's outputs are taken to be in this order: {listed}.")
    dataset = _assembled(splits, layout, None, target.ndim == 1)
    dataset = replace(dataset, notes=(*notes, *dataset.notes), domain=domain)
    return _numbered(dataset, target) if numbered else dataset


def _assembled(
    splits: dict[str, Split], layout: Labels, exclusive: bool | None, by_class: bool
) -> Dataset:
    main = layout.of_main(splits["test"].y)
    why = "as stated"
    if exclusive is None:
        exclusive = len(layout.main) > 1 and bool(((main == 1).sum(1) == 1).all())
        why = f"inferred: {'every' if exclusive else 'not every'} test row has exactly one"
        why = "each sample has one class" if by_class else why
        why = "there is only one" if len(layout.main) == 1 else why
    labels = replace(layout, exclusive=exclusive)
    require_judgeable(splits["test"], labels)
    if (main == UNKNOWN).any() and not (splits["test"].y == 0).any():
        if not exclusive:
            raise BenchError(
                "The labels hold no 0, and -1 means unknown. Write 0 where a label does not hold."
            )
        splits = {name: _with_others_off(split, labels) for name, split in splits.items()}
    note = f"The main labels {'exclude' if exclusive else 'do not exclude'} each other ({why})."
    return Dataset(
        labels=labels,
        test=splits["test"],
        val=splits.get("val"),
        train=splits.get("train"),
        notes=(note,),
    )


def _with_others_off(split: Split, labels: Labels) -> Split:
    """For a matrix of ±1. Left unknown, the classes that one excludes would flatter the F1."""
    y, main = split.y.clone(), labels.of_main(split.y)
    y[:, labels.main] = torch.where((main == 1).any(1, keepdim=True), main.clamp_min(0), main)
    return Split(split.source, y, split.index)


def _as_flag(exclusive: Any) -> bool | None:
    if exclusive is None:
        return None
    value = as_array(exclusive, "exclusive")
    if value.size != 1 or value.item() not in (True, False):
        raise BenchError(f"exclusive must be True or False, not {value.tolist()!r}.")
    return bool(value.item())
