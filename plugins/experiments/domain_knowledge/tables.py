"""Tables 3 to 6, over repeated splits and seeds, each figure beside the published one."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import bench

from ..output import markdown
from . import claims
from .protocol import at_budget, data_settings, for_each_task, published, radius, spread

if TYPE_CHECKING:
    from pandas import DataFrame

ATTACKS = {
    "mka": "MKA",
    "apgd-ce": "APGD-CE",
    "apgd-t": "APGD-T",
    "fab-t": "FAB-T",
    "square": "Square",
}
SPLITS = 3


@dataclass(frozen=True)
class Size:
    clean_samples: int
    attacked_splits: int
    samples: int
    budget: str


SIZES = {
    "small": Size(clean_samples=1000, attacked_splits=1, samples=100, budget="quick"),
    "paper": Size(clean_samples=10_000, attacked_splits=SPLITS, samples=1000, budget="paper"),
}


def run(task: str, setup: bench.ExperimentSetup) -> str:
    size, paper = SIZES[setup.size], published(task)
    dataset = setup.dataset(task, **data_settings(task, setup.size))
    eps, exclusive = radius(task, setup.size, dataset), dataset.labels.exclusive

    def repeats(name: str, count: int, **given: Any) -> list[bench.Result]:
        return [
            setup.run(
                f"{name}-{split}", task=task, eps=eps, seed=setup.seed + split, **given,
                **data_settings(task, setup.size, split),
            )
            for split in range(count)
        ]  # fmt: skip

    clean = repeats("clean", SPLITS, attack="none", samples=size.clean_samples)
    attacked = repeats(
        "repeat", size.attacked_splits, defense="kb-reject,nr", attack=[*ATTACKS, "worst-case"],
        budget=size.budget, samples=size.samples,
    )  # fmt: skip
    setup.report(attacked)
    warnings = {str(diagnostic): None for result in attacked for diagnostic in result.diagnostics}
    blocks = [
        "The published figure, if any, is in brackets. `report.html` has the intervals and plots.",
        " ".join(dataset.notes),
        "## Clean test data (Tables 3 and 4)",
        f"{_extent(clean)}.",
        clean_table(clean, paper["clean"], exclusive),
        f"## {'Accuracy' if exclusive else 'F1Main'} (%) at ε = {eps:g} in L2"
        + " (Tables 5 and 6)" * bool(paper["attacks"]),
        f"{_extent(attacked)}, {at_budget(size.budget)}"
        + f" The published figures are for larger images at ε = {dataset.eps[0]:g}."
        * bool(paper["attacks"] and eps != dataset.eps[0]),
        attack_table(attacked, paper["attacks"], "white-box", exclusive),
        attack_table(attacked, paper["attacks"], "transfer", exclusive),
        "\n".join(f"- {warning}" for warning in warnings),
        "## The paper's claims in the worst case, on the first split",
        claims.CAPTION,
        claims.table(attacked[0]),
    ]
    return "\n\n".join(filter(None, blocks))


def _extent(results: list[bench.Result]) -> str:
    samples = f"{results[0].summary['samples'].iloc[0]:,} test samples"
    if len(results) == 1:
        return f"{samples} of one split"
    return f"Mean ± deviation over {len(results)} splits, each with its own seed and {samples}"


def clean_table(results: list[bench.Result], paper: dict[str, Any], exclusive: bool) -> str:
    import pandas as pd

    plain = "attack == 'clean' and defense == 'none'"
    main, main_title = ("accuracy", "AccMain (%)") if exclusive else ("f1_main", "F1Main (%)")
    records = [result.records.query(plain) for result in results]
    lines = []
    for model, own in _summaries(results).query(plain).groupby("model", sort=False):
        theirs = paper.get(str(model), {})
        losses = [one.loc[one["model"] == model, "constraint_loss"].mean() for one in records]
        lines.append(
            {
                "model": model,
                "constraint loss": _beside(spread(losses, 4), theirs.get("loss")),
                "F1 (%)": _beside(spread(own["f1"]), theirs.get("f1")),
                main_title: _beside(spread(own[main]), theirs.get("main")),
            }
        )
    return markdown(pd.DataFrame(lines))


def attack_table(
    results: list[bench.Result], paper: dict[str, Any], threat: str, exclusive: bool
) -> str:
    import pandas as pd

    order = [("none", "clean"), *((t, a) for t in ("white-box", "transfer") for a in ATTACKS)]
    attacks = ATTACKS if exclusive else ["mka"]  # the others need exclusive labels
    shown = {("none", "clean"): "ε = 0"} | {(threat, attack): ATTACKS[attack] for attack in attacks}
    shown["all", "worst-case"] = "worst case" + " (all main labels right)" * (not exclusive)
    lines = []
    for (model, defense), own in _summaries(results).groupby(["model", "defense"], sort=False):
        row = f"{model}/{defense}"
        theirs = dict(zip(order, paper[row], strict=True)) if row in paper else {}
        ours = {
            key: cell["accuracy" if exclusive or key[0] == "all" else "f1_main"]
            for key, cell in own.groupby(["threat", "attack"])
        }
        cells = {t: _beside(spread(ours.get(key, [])), theirs.get(key)) for key, t in shown.items()}
        lines.append({threat: row} | cells)
    return markdown(pd.DataFrame(lines))


def _summaries(results: list[bench.Result]) -> "DataFrame":
    import pandas as pd

    return pd.concat([result.summary for result in results], ignore_index=True)


def _beside(ours: str, theirs: object) -> str:
    return ours if theirs is None else f"{ours} ({theirs})"


EXPERIMENT = for_each_task("tables", "The paper's tables", "Tables 3 to 6 with the worst case", run)
