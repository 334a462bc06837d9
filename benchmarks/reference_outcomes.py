"""Record which MNIST test images the reference AutoAttack (`standard`, seed 0) fails to break.

    python benchmarks/reference_outcomes.py MODEL NORM EPS SAMPLES

The outcomes go to `results/reference/`, a block at a time, so a stopped run continues.
"""

import json
import sys
from pathlib import Path

import published
import torch
from pyautoattack import AutoAttack

FOLDER = Path(__file__).parent.parent / "results" / "reference"
BLOCK = 100


def outcomes_path(model: str, norm: str, eps: float) -> Path:
    return FOLDER / f"{model}-{norm}-{eps:g}.json"


def record(model: str, norm: str, eps: float, samples: int) -> None:
    # Channels-last changes the reference's speed alone, and nothing is timed here.
    network = getattr(published, model)().requires_grad_(False)
    network = network.to(memory_format=torch.channels_last)
    x, y = published.mnist_test_images(samples)
    path = outcomes_path(model, norm, eps)
    kept = json.loads(path.read_text()) if path.exists() else {"samples": 0, "not_robust": []}
    for start in range(kept["samples"], samples, BLOCK):
        rows = slice(start, start + BLOCK)
        ensemble = AutoAttack(network, norm=norm.capitalize(), eps=eps, seed=0, version="standard")
        found, _ = ensemble.run_standard_evaluation(x[rows], y[rows], batch_size=BLOCK)
        broken = network(found).argmax(1) != y[rows]
        kept["not_robust"] += (broken.nonzero().flatten() + start).tolist()
        kept["samples"] = start + len(found)
        path.write_text(json.dumps(kept) + "\n")


if __name__ == "__main__":
    record(sys.argv[1], sys.argv[2], float(sys.argv[3]), int(sys.argv[4]))
