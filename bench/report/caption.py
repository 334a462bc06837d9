"""What stands under a run's tables: the caption, and why a figure is missing."""

from math import inf

import pandas as pd

from ..evidence.cells import OK, Cell, Key
from ..evidence.manifest import CERTIFIED, NO_DEFENSE, WORST_CASE, Manifest
from .signatures import signature_sentences
from .table import defense_name, rivals_of, row_groups

_AT_ANY_DISTANCE = {WORST_CASE: "median distance", CERTIFIED: "certified median"}


def missing_figures(cells: dict[Key, Cell], manifest: Manifest) -> list[str]:
    titles = {(row.model, row.defense): row.title for row in manifest.rows}
    causes: dict[tuple[str, str], list[Key]] = {}
    for key, cell in cells.items():
        if cell.status != OK:
            causes.setdefault((cell.status, cell.note.rstrip(".")), []).append(key)
    remarks = []
    for (status, note), keys in sorted(causes.items()):
        rows = dict.fromkeys(titles[key.model, key.defense] for key in keys)
        where = "" if len(rows) == len(titles) else f" on {', '.join(rows)}"
        only_transfer = all(key.threat == "transfer" for key in keys)
        attacks = ", ".join(dict.fromkeys(map(_figure_name, keys)))
        remarks.append(f"[{status}] {'transferred ' * only_transfer}{attacks}{where}: {note}.")
    return remarks


def _figure_name(key: Key) -> str:
    return _AT_ANY_DISTANCE[key.attack] if (key.threat, key.eps) == ("all", inf) else key.attack


def _attack_parameters(manifest: Manifest) -> list[str]:
    """These can weaken an attack whatever the budget is called."""
    attacks = {name.lower() for name in (*(a.name for a in manifest.attacks), *manifest.certifiers)}
    attacks |= {name.lower() for name in manifest.searches}
    return [
        f"{owner}.{name}={value}"
        for owner, values in manifest.settings["params"].items()
        for name, value in values.items()
        if owner.lower() in attacks
    ]


def source_of(manifest: Manifest) -> str:
    task = manifest.protocol["task"]
    return str((manifest.settings["data"] if task == "data" else task) or "Given data")


def caption_of(summary: pd.DataFrame, manifest: Manifest) -> str:
    protocol = manifest.protocol
    shape = "×".join(map(str, manifest.input_shape))
    of_shape = "" if protocol["features"] else f"of {shape} "
    sentences = [
        f"{source_of(manifest)}: {protocol['samples']} test samples {of_shape}in "
        f"{manifest.domain}, {protocol['budget']} budget, seed {protocol['seed']}."
    ]
    if set_to := [f"{name}={value}" for name, value in protocol["norm_params"].items()]:
        sentences.append(f"The norm has {', '.join(set_to)}.")
    if protocol["budget"] == "quick":
        sentences.append("At the quick budget every figure is an upper bound.")
    if manifest.searches:
        racing = ", ".join(one.name for one in manifest.attacks if one.searches and one.threats)
        sentences.append(f"Searches added to {racing}: {', '.join(manifest.searches)}.")
    if changed := _attack_parameters(manifest):
        searches = "attacks and certifiers" if manifest.certifiers else "attacks"
        sentences.append(f"The {searches} are set to {', '.join(changed)}.")
    sentences += signature_sentences(manifest)
    sentences += manifest.notes
    if protocol["target"] is not None:
        sentences.append("A sample that is wrong when clean counts as evaded all the same.")
    if rates := {row.reject_rate for row in manifest.rows if row.defense != NO_DEFENSE}:
        shares = [f"{100 * protocol['reject_rate']:g}%"] * (None in rates)
        shares += ["their stated share"] * (rates != {None})
        sentences.append(f"Defences may reject {' or '.join(shares)} of clean validation data.")
    if any(row.rejects or row.defense != NO_DEFENSE for row in manifest.rows):
        sentences.append("A rejection is an error at ε = 0 and safe under an attack.")
    sentences.append("The worst case counts samples that are correct when clean and never evaded.")
    if manifest.has_curve:
        sentences.append(
            "The median distance to an evasion is over all samples: one that is wrong or rejected "
            "when clean counts as 0, and one with none found as ∞. It is an upper bound"
            + (", and the certified median a lower one." if manifest.certifiers else ".")
        )
    if manifest.certifiers and manifest.eps:
        sentences.append(
            "Certified samples cannot be evaded within ε. The true accuracy lies between the two "
            "figures, and the open samples make up the gap."
        )
    if draws := max(row.draws for row in manifest.rows):
        sentences.append(f"A randomised row has expected accuracies, from {draws} draws an input.")
    compared = manifest.eps and any(a.column and a.threats for a in manifest.attacks)
    if compared and any(len(group) > 1 for group in row_groups(manifest.rows)):
        sentences.append("Bold: the best of its group.")
    opposed = [other for row in manifest.rows for other in rivals_of(row, manifest.rows)]
    rivals = dict.fromkeys(defense_name(row) for row in manifest.rows if row in opposed)
    if compared and rivals:
        sentences.append(f"*: it beats every row of its rival ({' against '.join(rivals)}).")
    summary = summary[summary["eps"] < inf]
    ends = pd.concat([summary["ci_high"], summary["ci_low"]]) - pd.concat([summary["accuracy"]] * 2)
    if manifest.eps and ends.notna().any():
        sentences.append(
            f"95% intervals reach up to ±{ends.abs().max():.1f} points; summary.csv has each."
        )
    return " ".join(sentences)
