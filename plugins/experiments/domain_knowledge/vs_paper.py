"""Our figures in the layout of Tables 3 to 6, each beside the published one."""

from typing import Any

import pandas as pd

import bench

from ..means import with_deviation, with_interval

ATTACKS = {
    "mka": "MKA",
    "apgd-ce": "APGD-CE",
    "apgd-t": "APGD-T",
    "fab-t": "FAB-T",
    "square": "Square",
}


def clean_figures(result: bench.Result, exclusive: bool) -> pd.DataFrame:
    """For each model: the constraint loss, F1, and AccMain or F1Main."""
    plain = "attack == 'clean' and defense == 'none'"
    lines = result.summary.query(plain).set_index("model")
    losses = result.records.query(plain).groupby("model", observed=True)["constraint_loss"].mean()
    main = lines["accuracy" if exclusive else "f1_main"]
    return lines.assign(loss=losses, main=main)[["loss", "f1", "main"]].reset_index()


def clean_table(figures: pd.DataFrame, paper: dict[str, Any], exclusive: bool) -> str:
    lines = [
        {"model": model}
        | {
            title: _with_published(
                with_deviation(own[key], digits), paper.get(str(model), {}).get(key)
            )
            for key, (title, digits) in _measures(exclusive).items()
        }
        for model, own in figures.groupby("model", sort=False)
    ]
    return bench.markdown_table(lines)


def gain_table(figures: pd.DataFrame, paper: dict[str, Any], exclusive: bool) -> str:
    """Each model against its plain one, and other plain ones against the first, split by split."""

    means = figures.groupby(["model", "split"], sort=False)[["loss", "f1", "main"]].mean()
    models, lines = list(figures["model"].unique()), []
    for model in models[1:]:
        base = model.partition("+")[0] if "+" in model else models[0]
        gains = (means.loc[model] - means.loc[base]).dropna()
        line = {"A − B": f"{model} − {base}", "splits": len(gains)}
        for key, (title, digits) in _measures(exclusive).items():
            pair = [float(str(paper[m][key]).split()[0]) for m in (model, base) if m in paper]
            theirs = f"{pair[0] - pair[1]:+.{digits}f}" if len(pair) == 2 else None
            line[title] = _with_published(with_interval(gains[key], digits, signed=True), theirs)
        lines.append(line | {"splits where the last is above 0": int((gains["main"] > 0).sum())})
    return bench.markdown_table(lines)


def gain_by_sample(samples: pd.DataFrame, model: str) -> tuple[int, str]:
    """How many samples there are, and the model's gain in accuracy on them over its plain one.

    A sample that several runs have tested counts once, with its mean.
    """
    right = 100 * (samples["clean"] == "correct")
    shares = right.groupby([samples["model"], samples["index"]]).mean()
    gains = (shares.loc[model] - shares.loc[model.partition("+")[0]]).dropna()
    return len(gains), with_interval(gains, signed=True)


def attack_table(summary: pd.DataFrame, paper: dict[str, Any], threat: str, exclusive: bool) -> str:
    order = [("none", "clean"), *((t, a) for t in ("white-box", "transfer") for a in ATTACKS)]
    ran = set(summary.loc[summary["threat"] == threat, "attack"])
    # The others need exclusive labels.
    attacks = [attack for attack in (ATTACKS if exclusive else ["mka"]) if attack in ran]
    shown = {("none", "clean"): "ε = 0"} | {(threat, attack): ATTACKS[attack] for attack in attacks}
    shown["all", "worst-case"] = "worst case" if exclusive else "worst case (all main labels right)"
    lines = []
    for (model, defense), own in summary.groupby(["model", "defense"], sort=False):
        row = f"{model}/{defense}"
        theirs = dict(zip(order, paper[row], strict=True)) if row in paper else {}
        ours = {
            key: figures["accuracy" if exclusive or key[0] == "all" else "f1_main"]
            for key, figures in own.groupby(["threat", "attack"])
        }
        cells = {
            t: _with_published(with_deviation(ours.get(key, [])), theirs.get(key))
            for key, t in shown.items()
        }
        lines.append({threat: row} | cells)
    return bench.markdown_table(lines) if attacks or threat == "white-box" else ""


def defended_table(summary: pd.DataFrame, paper: dict[str, Any]) -> str:
    summary = summary[summary["attack"] == "clean"]
    lines = [
        {
            "row": (row := f"{model}/{defense}"),
            "accuracy (%)": _with_published(
                with_deviation(own["accuracy"]), paper.get(row, [None])[0]
            ),
            "rejected (%)": with_deviation(100 * own["rejected"] / own["samples"]),
        }
        for (model, defense), own in summary.groupby(["model", "defense"], sort=False)
    ]
    return bench.markdown_table(lines)


def _measures(exclusive: bool) -> dict[str, tuple[str, int]]:
    main = "AccMain (%)" if exclusive else "F1Main (%)"
    return {"loss": ("constraint loss", 3), "f1": ("F1 (%)", 1), "main": (main, 1)}


def _with_published(ours: str, theirs: object) -> str:
    return ours if theirs is None else f"{ours} ({theirs})"
