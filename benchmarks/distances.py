"""Median distances on the published MNIST models: `--attack minimal` against Adversarial Library.

    python benchmarks/distances.py [MODEL …] [--samples N] [--out FOLDER]

Each of the library's attacks gets 1,000 steps. Their figures are kept in FOLDER/peers.csv, and are
not measured again. The best one in each norm is then timed beside ours.
"""

import argparse
import math
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import pandas as pd
import published
import torch
from torch import Tensor, nn

import bench

MODELS = ("wong2020_fgsm", "smallcnn_standard", "wong2018_certified", "smallcnn_trades")
ORDERS = {"l0": 0, "l1": 1, "l2": 2, "linf": math.inf}
_STEPS, _HALVINGS = 1000, 10
_APGD_RANGE = {"l1": 50, "l2": 5, "linf": 0.5}


def peers(norm: str) -> dict[str, Callable[..., Tensor]]:
    sys.modules.setdefault("visdom", MagicMock())  # only its plots need it
    from adv_lib import attacks
    from adv_lib.attacks.auto_pgd import minimal_apgd

    order = ORDERS[norm]
    # FMN's own advice on the step for L∞.
    fmn = partial(attacks.fmn, norm=order, steps=_STEPS, α_init=10 if norm == "linf" else 1)
    found = {"FMN": fmn, "PDPGD": partial(attacks.pdpgd, norm=order, num_steps=_STEPS)}
    if norm == "l0":
        return found | {"σ-zero": partial(attacks.sigma_zero, num_steps=_STEPS)}
    found["APGD"] = partial(
        minimal_apgd, norm=order, max_eps=_APGD_RANGE[norm], binary_search_steps=_HALVINGS,
        n_iter=_STEPS // _HALVINGS,
    )  # fmt: skip
    if norm != "linf":
        first = 0.5 if norm == "l1" else 0.1
        found["ALMA"] = partial(
            attacks.alma, distance=norm, num_steps=_STEPS, init_lr_distance=first
        )
    if norm == "l2":
        found["DDN"] = partial(attacks.ddn, steps=_STEPS, levels=None)
    return found


def by_peer(name: str, model: nn.Module, x: Tensor, y: Tensor, norm: str) -> dict[str, Any]:
    attack = peers(norm)[name]
    torch.manual_seed(0)
    started = time.process_time()
    found = attack(model, x, y).detach()
    seconds = time.process_time() - started
    distance = (found - x).flatten(1).norm(p=ORDERS[norm], dim=1)
    distance = distance.masked_fill(model(found).argmax(1) == y, math.inf)
    return _figures(name, distance.masked_fill(model(x).argmax(1) != y, 0).tolist(), seconds)


def by_bench(model: nn.Module, x: Tensor, y: Tensor, norm: str) -> dict[str, Any]:
    """The whole call is timed: probing, judging and tables too."""
    started = time.process_time()
    result = bench.evaluate(model, x, y, attack="minimal", norm=norm)
    seconds = time.process_time() - started
    return _figures("minimal", result.samples.evaded_at.fillna(math.inf).tolist(), seconds)


def _figures(attack: str, distances: list[float], seconds: float) -> dict[str, Any]:
    median = float(pd.Series(distances).median())
    return {"attack": attack, "median": float(f"{median:.5g}"), "seconds": round(seconds, 1)}


def surveyed(path: Path, case: dict[str, Any], *problem: Any) -> pd.DataFrame:
    """The figures of every peer in one case."""
    lines = pd.read_csv(path).to_dict("records") if path.exists() else []
    for name in peers(case["norm"]):
        if not any((case | {"attack": name}).items() <= line.items() for line in lines):
            lines.append(case | by_peer(name, *problem))
            pd.DataFrame(lines).to_csv(path, index=False)
    return pd.DataFrame([line for line in lines if case.items() <= line.items()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--samples", type=int, default=50)
    parser.add_argument("--out", type=Path, default=Path("runs/distances"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    x, y = published.mnist_test_images(options.samples)
    by_bench(published.mnist_wong2020_fgsm(), x[:1], y[:1], "l0")  # imports, before the clock
    lines = []
    for name in options.models or MODELS:
        model = getattr(published, f"mnist_{name}")().requires_grad_(False)
        for norm in ORDERS:
            case, problem = {"model": name, "norm": norm, "samples": len(x)}, (model, x, y, norm)
            survey = surveyed(options.out / "peers.csv", case, *problem)
            best = survey.sort_values(["median", "seconds"]).attack.iloc[0]
            theirs = {f"peer_{key}": value for key, value in by_peer(best, *problem).items()}
            lines.append(case | by_bench(*problem) | theirs)
            table = pd.DataFrame(lines).drop(columns="attack")
            table.to_csv(options.out / "distances.csv", index=False)
    print(table.to_markdown(index=False))


if __name__ == "__main__":
    main()
