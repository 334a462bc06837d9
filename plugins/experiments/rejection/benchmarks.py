"""The data, models and threats of the leaderboard, and how much of each is run."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import bench

REJECT_RATE = 0.1
ANSWER_WITHIN = 0.1
UNDEFENDED, BASELINE = "none", "confidence"
RIVALS = ("mahalanobis", "squeezing", "nr", "dnr", "cpr")
RULE_BASED = ("kb-reject", "kb-learned", "kb-reject-proof", "kb-reject+confidence")
HEADS = ("model", "last", "early", "separate")
_RUNS_FOR_COSTS = 3
"""`answered` and the ROC curve take about as long as this many worst cases."""


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    task: str
    """Also its name, as in `rejection:digits`."""
    about: str
    """Sentences for the report."""
    models: tuple[str, ...]
    settings: dict[str, Any]
    """Keywords of `bench run`. ε and the models' parameters were chosen on validation data."""
    files: tuple[str, ...] = ()
    """What it needs under $BENCH_DATA. `--data` takes the place of the first."""
    defenses: tuple[str, ...] = (*RIVALS, *RULE_BASED)
    heads: tuple[str, ...] = HEADS
    """The values of `kb-reject.heads` that the study tries."""
    samples: int
    seeds: int = 1
    budget: str = "standard"
    study_samples: int = 300
    with_costs: tuple[str, ...] = ()
    """The models whose first seed also measures `answered` and the ROC curve."""
    certified: bool = False
    """Whether `confidence` and `kb-reject` are also certified."""
    seconds_a_sample: float
    """For all rows of one model and seed, on one core."""
    seconds_to_prepare: float
    """To train one model, fit its defences and make the study."""

    @property
    def seconds(self) -> float:
        runs = self.seeds * len(self.models) + _RUNS_FOR_COSTS * len(self.with_costs)
        attacks = runs * self.samples * self.seconds_a_sample
        return attacks + len(self.models) * self.seconds_to_prepare

    def missing(self, setup: bench.ExperimentSetup) -> list[str]:
        root = setup.data_root
        files = self.files[1:] if setup.data else self.files
        return [f"$BENCH_DATA/{file}" for file in files if not (root and (root / file).exists())]


_SMALL = (
    Benchmark(
        task="digits",
        about="8×8 digits (Alpaydin and Kaynak) with eight attributes and written rules. The "
        "models and every defence learn from the labels of half the training samples.",
        models=("small", "small+c"),
        settings={
            "norm": "l2",
            "eps": 0.5,
            "params": {name: {"labels": "seen"} for name in ("mahalanobis", "nr", "dnr")},
        },
        samples=500,
        seeds=3,
        with_costs=("small",),
        certified=True,
        seconds_a_sample=0.33,
        seconds_to_prepare=30,
    ),
    Benchmark(
        task="cifar10",
        about="The published `cifar10_resnet2b` (Wang et al. 2021) on CIFAR-10 (Krizhevsky 2009). "
        "It has no outputs but its classes, so the rules are those of nine model-written "
        "attributes, on auxiliary heads. Its 10,000 test images are divided into 6,000 for "
        "fitting, 2,000 for validation and 2,000 from which the attacked ones are drawn.",
        models=("resnet2b",),
        settings={
            "norm": "linf",
            "eps": 2 / 255,
            "attributes": Path(__file__).with_name("cifar10_attributes.csv"),
        },
        files=("cifar10", "models/cifar10_resnet2b.safetensors"),
        heads=HEADS[1:],
        samples=350,
        seconds_a_sample=2.2,
        seconds_to_prepare=180,
    ),
    Benchmark(
        task="cifar100",
        about="CIFAR-100 (Krizhevsky 2009) with the rules of its 20 superclasses, and a small "
        "network that is trained from scratch on all their labels.",
        models=("convnet",),
        settings={
            "norm": "l2",
            "eps": 0.1,
            "params": {"cifar100": {"labelled_percent": 100, "val_images": 2000}},
        },
        files=("cifar100",),
        samples=250,
        study_samples=200,
        seconds_a_sample=2.1,
        seconds_to_prepare=350,
    ),
    Benchmark(
        task="imclef07a",
        about="X-ray images as 80 features from 0 to 7 (Dimitrovski et al. 2011), with 63 classes "
        "in a hierarchy. The rules are mined from the training labels.",
        models=("small",),
        settings={
            "norm": "l2",
            "eps": 2.0,
            "rules": "mined",
            "params": {"small": {"steps": 4000}},
        },
        files=("multilabel/imclef07a.npz",),
        samples=500,
        seconds_a_sample=0.3,
        seconds_to_prepare=50,
    ),
    Benchmark(
        task="yeast",
        about="Genes as 103 features within ±0.8 (Elisseeff and Weston 2001). The rules are mined "
        "from the training labels. A sample counts only if all 14 labels are right, which is "
        "rare, so every test sample is attacked and the figures are low.",
        models=("small",),
        settings={"norm": "l2", "eps": 0.1, "rules": "mined", "params": {"small": {"steps": 3000}}},
        files=("multilabel/yeast.npz",),
        heads=HEADS[:1],
        samples=917,
        seconds_a_sample=0.14,
        seconds_to_prepare=30,
    ),
)
BENCHMARKS = {one.task: one for one in _SMALL}

_PAPER: dict[str, dict[str, Any]] = {
    "digits": {"seeds": 6, "with_costs": ("small", "small+c")},
    "cifar10": {"samples": 1000},
    "cifar100": {"samples": 700},
    "imclef07a": {"samples": 1006},
    "yeast": {"with_costs": ("small",)},
}


def sized(name: str, size: str) -> Benchmark:
    return replace(BENCHMARKS[name], **_PAPER[name]) if size == "paper" else BENCHMARKS[name]
