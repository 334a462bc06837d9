"""Tables 3 to 6, over repeated splits and seeds, each figure beside the published one."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import bench

from ..intervals import markdown
from .protocol import data_settings, for_each_task, published, spread

if TYPE_CHECKING:
    from pandas import DataFrame

ATTACKS = {
    "mka": "MKA",
    "apgd-ce": "APGD-CE",
    "apgd-t": "APGD-T",
    "fab-t": "FAB-T",
    "square": "Square",
}


@dataclass(frozen=True)
class Size:
    repeats: int
    samples: int
    budget: str


SIZES = {"small": Size(2, samples=100, budget="quick"), "paper": Size(3, 1000, "paper")}


def run(task: str, setup: bench.ExperimentSetup) -> str:
    size = SIZES[setup.size]
    results = [
        setup.run(
            f"repeat-{repeat}",
            task=task,
            defense="kb-reject,nr",
            attack=[*ATTACKS, "worst-case"],
            budget=size.budget,
            samples=size.samples,
            seed=setup.seed + repeat,
            **data_settings(task, setup.size, split=repeat),
        )
        for repeat in range(size.repeats)
    ]
    setup.report(results)
    first, paper = results[0].summary, published(task)
    bound = " At that budget every figure under attack is an upper bound." * (
        size.budget == "quick"
    )
    blocks = [
        f"Mean ± deviation over {size.repeats} repeats, each with its own split and seed, on "
        f"{first['samples'].iloc[0]} test samples at the {size.budget} budget.{bound} "
        "The published figure, if any, is in brackets. `report.html` has the figures.",
        "## Clean test data (Tables 3 and 4)",
        clean_table(results, paper["clean"], exclusive=task != "pascal_part"),
        f"## Accuracy (%) at ε = {first['eps'].max():g} in L2 (Tables 5 and 6)",
        attack_table(results, paper["attacks"], "white-box"),
        attack_table(results, paper["attacks"], "transfer"),
    ]
    warnings = {str(diagnostic): None for result in results for diagnostic in result.diagnostics}
    return "\n\n".join([*blocks, "\n".join(f"- {warning}" for warning in warnings)])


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


def attack_table(results: list[bench.Result], paper: dict[str, Any], threat: str) -> str:
    import pandas as pd

    order = [("none", "clean"), *((t, a) for t in ("white-box", "transfer") for a in ATTACKS)]
    shown = {("none", "clean"): "ε = 0"} | {(threat, a): title for a, title in ATTACKS.items()}
    shown["all", "worst-case"] = "worst case"
    lines = []
    for (model, defense), own in _summaries(results).groupby(["model", "defense"], sort=False):
        row = f"{model}/{defense}"
        theirs = dict(zip(order, paper[row], strict=True)) if row in paper else {}
        ours = {key: cell["accuracy"] for key, cell in own.groupby(["threat", "attack"])}
        cells = {t: _beside(spread(ours.get(key, [])), theirs.get(key)) for key, t in shown.items()}
        lines.append({threat: row} | cells)
    return markdown(pd.DataFrame(lines))


def _summaries(results: list[bench.Result]) -> "DataFrame":
    import pandas as pd

    return pd.concat([result.summary for result in results], ignore_index=True)


def _beside(ours: str, theirs: object) -> str:
    return ours if theirs is None else f"{ours} ({theirs})"


EXPERIMENT = for_each_task("tables", "The paper's tables", "Tables 3 to 6 with the worst case", run)
