"""The tables of several runs, and why some do not compare."""

from dataclasses import replace
from functools import partial
from math import inf

from .averages import attack_table, clean_table, side_by_side
from .caption import missing_figures, source_of
from .finished_run import Run
from .run_groups import REJECT_RATE, Study, obstacles, split_of
from .table import Report, over_radii, threat_text


def comparison_of(study: Study) -> Report:
    manifest, several = study.manifest, len(study.variants) > 1
    tables = over_radii("Worst case (%)", partial(side_by_side, study), manifest)
    if any(run.manifest.has_curve for run in study.runs):
        title = f"Median distance to an evasion, {threat_text(manifest)}"
        tables.append(replace(side_by_side(study, inf), title=title))
    protocol = manifest.protocol
    sentences = [
        f"{source_of(manifest)}: {protocol['samples']} test samples in {manifest.domain}, "
        f"{protocol['budget']} budget."
    ]
    if protocol["budget"] == "quick":
        sentences.append("At the quick budget every figure is an upper bound.")
    if study.differences:
        sentences.append(f"The runs differ in {', '.join(study.differences)}.")
    repeated = [variant for variant in study.variants if len(variant.runs) > 1]
    for variant in repeated:
        prefix = f"{variant.title}: " * several
        sentences.append(f"{prefix}{len(variant.runs)} runs ({_draws(variant.runs)}).")
        own = over_radii("Accuracy (%)", partial(attack_table, variant.runs), manifest)
        # The reject rate does not touch the undefended models.
        if variant is repeated[0] or study.differences != [REJECT_RATE]:
            own.append(clean_table(variant.runs))
        tables += [replace(table, title=prefix + table.title) for table in own]
    if repeated:
        sentences.append(
            "± is the sample standard deviation. A figure that any repeat lacks is n/a."
        )
    missing = (line for run in study.runs for line in missing_figures(run.cells, run.manifest))
    return Report(tables, " ".join(sentences), list(dict.fromkeys(missing)))


def incomparable(studies: list[Study]) -> list[str]:
    """A sentence for each pair of studies."""
    sentences = []
    for place, study in enumerate(studies):
        for earlier in studies[:place]:
            causes = next(c for a in earlier.runs for b in study.runs if (c := obstacles(a, b)))
            sentences.append(
                f"Not comparable: {_names(earlier.runs)} against {_names(study.runs)}. "
                f"They differ in {', '.join(causes)}."
            )
    return sentences


def _names(runs: list[Run]) -> str:
    return ", ".join(str(run.folder) for run in runs)


def _draws(runs: list[Run]) -> str:
    seeds = dict.fromkeys(str(run.manifest.protocol["seed"]) for run in runs)
    splits = dict.fromkeys(split_of(run.manifest) for run in runs)
    varied = {"seeds": seeds, "splits": splits}
    return "; ".join(f"{name} {', '.join(v)}" for name, v in varied.items() if len(v) > 1)
