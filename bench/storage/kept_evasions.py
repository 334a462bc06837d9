"""For each evaded sample, the saved input that did it."""

from typing import Any

import numpy as np
import pandas as pd

from ..cache.atomic_files import file_name
from ..evidence.samples import SAMPLE
from .run_folder import RunFolder
from .shard_files import read_examples


def kept_evasions(folder: RunFolder, records: pd.DataFrame, samples: pd.DataFrame) -> pd.DataFrame:
    found = records[records["evaded_at"] > 0].sort_values("evaded_at", kind="stable")
    found = found.astype({"model": str, "defense": str}).drop_duplicates(SAMPLE)
    inputs: dict[tuple[Any, ...], np.ndarray] = {}
    cell: Any
    for cell, lines in found.groupby(["model", "defense", "threat", "attack", "eps", "shared"]):
        model, defense, *attack, shared = cell
        stem, own = file_name(f"{model}/{defense}", *attack), file_name("kept-from", defense)
        paths = (folder.path / "adversarial").glob(f"{stem}_*.npz")
        # Later files win: a query is saved only if it was nearer than what the attack returned.
        for path in sorted(paths, key=lambda p: ("kept-from" in p.stem, p.stem.endswith(own))):
            if shared and "kept-from" not in path.stem:
                continue
            index, x = (read_examples(path, name) for name in ("index", "x"))
            wanted = np.isin(index, lines["index"])
            with np.load(path) as stored:  # attacks on several rows may each have evaded a sample
                if "evaded_at" in stored:
                    nearest = lines.set_index("index")["evaded_at"].reindex(index).to_numpy()
                    wanted &= stored["evaded_at"] <= nearest
            inputs |= {
                (model, defense, at): one for at, one in zip(index[wanted], x[wanted], strict=True)
            }
    evaded = samples[samples["evaded_at"] > 0].reset_index(drop=True)
    keys = evaded[SAMPLE].itertuples(index=False)
    return evaded.assign(x=pd.Series([inputs.get(tuple(key)) for key in keys], dtype=object))
