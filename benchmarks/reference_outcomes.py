"""Record which test images the reference AutoAttack (`standard`, seed 0) breaks.

    python benchmarks/reference_outcomes.py CASE SAMPLES

The outcomes go to `results/reference/`, a block at a time, so a stopped run continues. They hold
for one set of weights.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from cases import THREATS, Case, load_case
from peers import reference

from bench.cache.data_hash import weights_digest

FOLDER = Path(__file__).parent.parent / "results" / "reference"
BLOCK = 100


def _path(case: str) -> Path:
    return FOLDER / "{}-{}-{:g}.json".format(*THREATS[case])


def _kept(case: str, model: torch.nn.Module) -> dict[str, Any]:
    path, weights = _path(case), weights_digest(model)
    kept = json.loads(path.read_text()) if path.exists() else {}
    nothing = {"weights": weights, "samples": 0, "not_robust": []}
    return kept if kept.get("weights") == weights else nothing


def reference_accuracy(case: str, samples: int) -> float | None:
    """On the first `samples` images, if it has been recorded that far."""
    kept = _kept(case, load_case(case, 1).model)
    broken = sum(index < samples for index in kept["not_robust"])
    return round(100 * (1 - broken / samples), 2) if kept["samples"] >= samples else None


def record(case: str, samples: int) -> None:
    data = load_case(case, samples)
    kept = _kept(case, data.model)
    # Channels-last changes the reference's speed alone, and nothing is timed here.
    network = data.model.requires_grad_(False).to(memory_format=torch.channels_last)
    for start in range(kept["samples"], samples, BLOCK):
        x, y = data.x[start : start + BLOCK], data.y[start : start + BLOCK]
        found = reference(Case(network, x, y, data.norm, data.eps), "worst-case", BLOCK)
        kept["not_robust"] += ((network(found).argmax(1) != y).nonzero()[:, 0] + start).tolist()
        kept["samples"] = start + len(found)
        _path(case).write_text(json.dumps(kept) + "\n")


if __name__ == "__main__":
    record(sys.argv[1], int(sys.argv[2]))
