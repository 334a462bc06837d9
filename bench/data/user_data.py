"""The user's own data, from a file, a folder or arrays."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import BenchError
from .arrays import ArrayInputs, as_array
from .dataset import Dataset
from .domain import Domain
from .from_splits import dataset_from_splits, with_open_classes
from .images.from_files import dataset_from_images, labels_of_folder
from .images.label_file import NEEDS_FEATURES, read_label_file
from .label_matrices import (
    as_matrix,
    as_target,
    implied_names,
    is_signed,
    label_names,
    main_indices,
)
from .labels import Labels
from .model_card import UNPREPARED_NOTE, ModelCard
from .npz import read_npz
from .published_classes import as_outputs, can_be_outputs
from .split import Split
from .spreadsheets import is_spreadsheet
from .torch_datasets import StreamedInputs, is_stream
from .unsupported import PER_PIXEL, TEXT, refuse_annotations, refuse_by_names, refuse_several_arrays

SUFFIXES = {"test": "", "val": "_val", "train": "_train"}
_SIGNS = ("-1", "1")
_SIGNED_NOTE = "The classes are -1 and 1, taken to be the model's first and second."


def read_dataset(
    path: Path | str,
    image_size: int | None = None,
    domain: Domain | None = None,
    card: ModelCard | None = None,
) -> Dataset:
    """From an `.npz` file, a CSV file of labels, or a folder with one of those or class folders."""
    path, domain = Path(path).expanduser(), domain or Domain()
    if not path.exists():
        raise BenchError(f"There is no file or folder {path}. Check --data.")
    if path.is_dir():
        return dataset_from_images(labels_of_folder(path), path, image_size, domain, card)
    if is_spreadsheet(path):
        return dataset_from_images(read_label_file(path), path, image_size, domain, card)
    if path.suffix.lower() in (".json", ".jsonl"):
        raise BenchError(
            f"{path} is JSON, as text or COCO's annotations are. Give an .npz file, a .csv or "
            f".xlsx file, or a folder. {TEXT} {PER_PIXEL}"
        )
    if path.suffix.lower() != ".npz":
        raise BenchError(
            f"{path} is not an .npz file, a .csv or .xlsx file, or a folder. Give one of those. "
            f"{NEEDS_FEATURES}"
        )
    arrays, unused = read_npz(path)
    if "attention_mask" in unused and arrays["x"].ndim == 2:
        raise BenchError(f"{path} has x and attention_mask, so x holds token ids. {TEXT}")
    dataset = dataset_from_arrays(**arrays, domain=domain, card=card)
    if image_size is not None and arrays["x"].shape[-2:] != (image_size, image_size):
        raise BenchError(f"The arrays in {path} are used as they are. Leave out --image-size.")
    notes = [f"Not used from {path.name}: {', '.join(unused)}."] if unused else []
    return replace(dataset, notes=(*dataset.notes, *notes))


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
    card: ModelCard | None = None,
) -> Dataset:
    """From tensors or arrays that mean what they mean in an `.npz` file."""
    parts, domain = {}, domain or Domain()
    for split, pair in {"test": (x, y), "val": (x_val, y_val), "train": (x_train, y_train)}.items():
        x_name, y_name = f"x{SUFFIXES[split]}", f"y{SUFFIXES[split]}"
        if split != "test" and pair[0] is None and pair[1] is None:
            continue
        streamed = StreamedInputs(pair[0], x_name, domain) if is_stream(pair[0]) else None
        if streamed and streamed.labels is not None:
            if pair[1] is not None:
                raise BenchError(f"{x_name} brings its own labels. Leave out {y_name}.")
            by_folder = card and card.labels and labels is None and streamed.folders is not None
            pair = pair[0], streamed.folders if by_folder else streamed.labels
            if card and card.needs_names and not card.labels and labels is None:
                labels = streamed.class_names
        refuse_annotations(pair[1], y_name)
        refuse_several_arrays(*pair, x_name)
        if pair[0] is None or pair[1] is None:
            refuse_by_names(
                streamed.unread_keys if streamed else (),
                f"The items of {x_name} have no label, but",
            )
            raise BenchError(f"{x_name} and {y_name} go together. Give both.")
        source = streamed or ArrayInputs(pair[0], x_name, domain)
        target = as_target(pair[1], y_name)
        if len(source) != len(target):
            raise BenchError(
                f"{x_name} has {len(source)} rows, but {y_name} has {len(target)}. "
                "Give one label, or one row of labels, for each input."
            )
        parts[split] = source, target
        if source.shape != (shape := parts["test"][0].shape):
            raise BenchError(
                f"The inputs in {x_name} have the shape {source.shape}, but those in x "
                f"have {shape}. Prepare them alike."
            )
    targets = {split: target for split, (_, target) in parts.items()}
    described = labels is not None or main is not None or any(y.ndim == 2 for y in targets.values())
    if card and not described and can_be_outputs(list(targets.values()), card):
        advice, labels = "list the model's outputs in labels", [names[0] for names in card.labels]
        targets = {
            s: as_outputs(y, (), card, f"y{SUFFIXES[s]}", advice) for s, y in targets.items()
        }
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
        split: Split(parts[split][0], as_matrix(y, f"y{SUFFIXES[split]}", layout))
        for split, y in targets.items()
    }
    indices = all(y.ndim == 1 and y.dtype.kind == "i" for y in targets.values())
    dataset = dataset_from_splits(splits, layout, _as_flag(exclusive), targets["test"].ndim == 1)
    if signed:
        dataset = replace(dataset, notes=(*dataset.notes, _SIGNED_NOTE))
    elif indices and labels is None and main is None:
        dataset = with_open_classes(dataset, np.concatenate(list(targets.values())))
    if labels is None:
        dataset = replace(dataset, assumed=dataset.assumed | {"classes"})
    notes = (*dataset.notes, UNPREPARED_NOTE) if card else dataset.notes
    if unread := getattr(parts["test"][0], "unread_keys", ()):
        notes += (f"Not used from the items of x: {', '.join(unread)}.",)
    return replace(dataset, keep_order=not is_stream(x), domain=domain, notes=notes)


def _as_flag(exclusive: Any) -> bool | None:
    if exclusive is None:
        return None
    value = as_array(exclusive, "exclusive")
    if value.size != 1 or value.item() not in (True, False):
        raise BenchError(f"exclusive must be True or False, not {value.tolist()!r}.")
    return bool(value.item())
