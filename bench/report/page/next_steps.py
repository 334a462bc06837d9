"""What to do next, each with a whole command that fits this model and this data."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, inf
from typing import Any

import numpy as np

from ...evidence.cells import headline_key
from ...evidence.diagnostics import doubts_about
from ...evidence.manifest import WORST_CASE, Manifest, Origin
from ..adversarial_examples import has_images
from ..bounds import Bounds
from ..finished_run import Run
from ..run_groups import Study, Variant
from ..table import middle_radius
from .commands import (
    Settings,
    folder_beside,
    is_from_python,
    python_call,
    run_command,
    shell_command,
    stated_settings,
)
from .verdict import Verdict

_MINIMAL = "minimal"
_WIDE = 10
"""In points: a longer interval calls for more samples."""
_MORE = 4
"""Times the samples, which halves an interval, or times the effort."""
_BEYOND_EFFORT = {"tiny-eps", "batch-dependent", "dropped-margin"}
"""The doubts that no longer search can settle."""
_NOT_FOR_HARDENING = {
    *("attack", "search", "threat", "surrogate", "surrogate_weights", "certify", "answer_within"),
    *("budget", "workers", "scheduler", "export", "model", "weights", "queries"),
}


@dataclass(frozen=True)
class Step:
    text: str
    command: str = ""


def next_steps(study: Study, verdict: Verdict) -> list[Step]:
    """The most pressing first."""
    steps = [step for run in study.runs if run.failed for step in _finish(run)]
    for variant in study.variants:
        steps += _missing_worst_cases(variant)
    if best := verdict.subject:
        run = best.entry.variant.runs[0]
        if best.entry.in_doubt and not run.records["cut_short"].notna().any():
            steps += _search_harder(best)
        if verdict.tone in ("bad", "mixed") or not run.manifest.eps:
            steps += _harden(best)
        if not best.entry.in_doubt:
            steps += _firm_up(best)
        if verdict.tone in ("good", "mixed") and len(study.runs) == 1:
            steps += _gate(run, best)
        steps += _look_closer(best)
    return list(dict.fromkeys(steps))


def _rerun(variant: Variant, suffix: str, **changes: object) -> str:
    """The command of these runs, with `changes` and a folder of its own. None drops a setting."""
    manifest = variant.runs[0].manifest
    settings = stated_settings(manifest)
    if variant.over == "seeds":
        settings["seed"] = [run.manifest.protocol["seed"] for run in variant.runs]
    if manifest.hardening:  # it goes on with the hardened model alone
        after = next(row for row in manifest.rows if row.model == manifest.hardening["after"])
        if is_from_python(manifest) or after.origin is None:
            return ""
        settings |= {"model": [after.origin.source], "weights": [after.origin.checkpoint]}
        settings["samples"] = manifest.drawn_samples
    settings |= changes | {"out": folder_beside(manifest, suffix)}
    return run_command(manifest, {k: value for k, value in settings.items() if value is not None})


def _finish(run: Run) -> Iterator[Step]:
    manifest = run.manifest
    if run.records["error"].notna().any():
        yield Step("A cell has failed. Mend the cause that stands under the tables, and run again.")
    elif manifest.hardening or run.folder is None:
        yield Step("The run has not finished. The same command continues it.")
    else:
        settings = stated_settings(manifest) | {"out": str(run.folder)}
        yield Step("The run has not finished. This continues it.", run_command(manifest, settings))


def _missing_worst_cases(variant: Variant) -> Iterator[Step]:
    run = variant.runs[0]
    manifest, eps = run.manifest, middle_radius(run.manifest)
    notes = dict.fromkeys(run.cells[headline_key(row, eps)].note for row in manifest.rows)
    thorough = any(one.thorough and "white-box" in one.threats for one in manifest.attacks)
    command = ""
    if not thorough:
        command = _rerun(variant, WORST_CASE, **_only(_thorough_attack(manifest), manifest))
    for note in filter(None, () if run.failed else notes):
        yield Step(f"A worst case is missing: {note.rstrip('.')}.", command)


def _thorough_attack(manifest: Manifest) -> str:
    return WORST_CASE if manifest.eps else _MINIMAL


def _only(attack: str, manifest: Manifest) -> Settings:
    """The changes that put this attack in the place of the run's, and drop what served those."""
    gone = {one.name.lower() for one in manifest.attacks} - {attack}
    changes: Settings = {"attack": [attack], "threat": None}
    if attack != WORST_CASE:
        gone |= {name.lower() for name in manifest.searches}
        changes |= {"search": None, "answer_within": None}
    params = {k: own for k, own in manifest.settings["params"].items() if k.lower() not in gone}
    return changes | {"params": params or None}


def _search_harder(best: Bounds) -> Iterator[Step]:
    variant = best.entry.variant
    manifest = variant.runs[0].manifest
    doubts = {d.code for run in variant.runs for d in doubts_about(best.entry.row, run.diagnostics)}
    if manifest.norm.exhaustive and not doubts & _BEYOND_EFFORT:
        return
    if doubts & _BEYOND_EFFORT:
        yield Step("Mend what the warning names, and run again.")
        return
    text = "Search harder, and see whether the figure falls. The warning may name a better cure."
    if manifest.query_budget:
        yield Step(text, _rerun(variant, "harder", queries=_MORE * manifest.query_budget))
        return
    if manifest.protocol["budget"] == "quick":
        yield Step(text, _rerun(variant, "standard", budget=None))
        return
    attack = _thorough_attack(manifest)
    changes, own = _only(attack, manifest), manifest.settings["params"].get(attack, {})
    own = own | {"effort": _MORE * ceil(float(own.get("effort", 1)))}
    changes["params"] = (changes["params"] or {}) | {attack: own}
    yield Step(text, _rerun(variant, "harder", **changes))


def _harden(best: Bounds) -> Iterator[Step]:
    manifest, row = best.entry.variant.runs[0].manifest, best.entry.row
    eps = middle_radius(manifest)
    if manifest.hardening:
        yield _harden_longer(manifest, manifest.hardening)
        return
    if manifest.norm.kinds:  # which `bench harden` refuses
        return
    if row.origin is None or (eps == inf and not 0 < best.upper < inf):
        return
    if manifest.query_budget and not row.trainable:
        yield Step("If it is a torch model or was made from one, run bench harden on that.")
        return
    if not row.trainable:
        yield Step(
            "Hardening needs a torch model with weights and gradients, and this is none. If it was "
            "made from one, run bench harden on that."
        )
        return
    text = "Harden it: fine-tune it against this attacker, and measure it before and after."
    if eps == inf:
        eps = max(round(best.upper), 1) if manifest.norm.counts else float(f"{best.upper:.2g}")
        text += " This ε is the median distance. Put your own threat's in its place."
    if not manifest.has_training_data:
        text += f" That needs training data, so first {_how_to_add_training_data(manifest)}."
    settings = _for_hardening(manifest) | {"eps": [eps]}
    if is_from_python(manifest):
        yield Step(text, _harden_call(manifest, settings))
    else:
        yield Step(text, _harden_command(manifest, row.origin, settings, "hardened"))


def _harden_longer(manifest: Manifest, made: dict[str, Any]) -> Step:
    text = f"For more, harden it for {_MORE} times as many steps, or on more data."
    origin = next(row.origin for row in manifest.rows if row.model == made["before"])
    if is_from_python(manifest) or origin is None:
        return Step(text)
    recipe = {"method": made["method"], "steps": _MORE * made["steps"]}
    if made.get("max_clean_drop") is not None:
        recipe["max_clean_drop"] = made["max_clean_drop"]
    command = _harden_command(manifest, origin, _for_hardening(manifest) | recipe, "longer")
    return Step(f"{text} Repeat any other flags of training that you gave.", command)


def _for_hardening(manifest: Manifest) -> Settings:
    """The run's data, threat and defences, without its model and its attacks."""
    settings = {k: v for k, v in stated_settings(manifest).items() if k not in _NOT_FOR_HARDENING}
    unused = {one.name.lower() for one in manifest.attacks} - {WORST_CASE}
    unused |= {name.lower() for name in (*manifest.searches, *manifest.certifiers)}
    params = settings.pop("params", {})
    if kept := {owner: own for owner, own in params.items() if owner.lower() not in unused}:
        settings["params"] = kept
    return settings | {"norm": manifest.protocol["norm"]}


def _harden_command(manifest: Manifest, origin: Origin, settings: Settings, suffix: str) -> str:
    model = {"model": [origin.source], "weights": [origin.checkpoint] if origin.checkpoint else []}
    out = {"out": folder_beside(manifest, suffix)}
    return shell_command("harden", model | settings | out, manifest)


def _how_to_add_training_data(manifest: Manifest) -> str:
    if is_from_python(manifest):
        return "put some in x_train and y_train"
    data = str(manifest.settings["data"] or "the task")
    if data.lower().endswith(".npz"):
        return f"add x_train and y_train to {data}"
    if manifest.protocol["features"] or data.lower().endswith(".csv"):
        return f"add rows to {data}, and a column split that says train or test"
    return f"split the folder {data} into train/ and test/"


def _harden_call(manifest: Manifest, settings: Settings) -> str:
    given = manifest.python_arguments
    positional = ["model", "x_train", "y_train"]
    if "x_train" in given and "y_train" not in given:  # a loader, or a frame with its labels
        positional.pop()
    named = {name: name for name in given if name not in ("x", "y", "surrogate", *positional)}
    named |= {f"{name}_test": name for name in ("x", "y") if name in given}
    if settings.pop("out", None):
        settings["out"] = folder_beside(manifest, "hardened")
    return "hardened = " + python_call("harden", positional, named, settings)


def _firm_up(best: Bounds) -> Iterator[Step]:
    variant, row = best.entry.variant, best.entry.row
    manifest = variant.runs[0].manifest
    unsettled, changes, wishes = best.upper not in (0, best.lower), Settings(), []
    if unsettled and manifest.is_quick:
        changes["budget"] = None
        wishes.append("use the standard budget")
    drawn, spare = manifest.drawn_samples, manifest.spare_samples
    if manifest.eps and np.ptp(best.interval) > _WIDE and spare:
        changes["samples"] = min(_MORE * drawn, drawn + spare)
        wishes.append("attack more samples, for a narrower interval")
    if changes:
        text = f"Before you quote the figure, {', and '.join(wishes)}."
        yield Step(text, _rerun(variant, "full", **changes))
    if unsettled and (row.model, row.defense) in manifest.certifiable:
        text = "Prove how much holds against any attack. This can take a minute for each sample."
        yield Step(text, _rerun(variant, "certified", certify=True))


def _gate(run: Run, best: Bounds) -> Iterator[Step]:
    """The floor is one that this run passes, with room for another draw of the samples."""
    manifest, rows = run.manifest, run.manifest.shipped_rows
    keys = [headline_key(row, eps) for row in rows for eps in manifest.eps if eps]
    floor = np.min([run.value(key, "ci_low") for key in keys])
    doubted = any(doubts_about(row, run.diagnostics) for row in rows)
    # A floor holds every defended row at every ε, and one far under the verdict would guard little.
    if run.folder and floor >= max(best.upper / 2, 1) and not (doubted or run.failed):
        command = shlex.join(["bench", "check", str(run.folder), "--floor", f"{int(floor)}%"])
        yield Step("If that is enough, have CI fail whenever it falls clearly lower.", command)


def _look_closer(best: Bounds) -> Iterator[Step]:
    variant = best.entry.variant
    manifest = variant.runs[0].manifest
    changes, sights = Settings(), []
    randomised = any(row.draws for row in manifest.rows)
    if not (manifest.has_curve or randomised) and len(manifest.eps) < 2:
        changes |= _only(_MINIMAL, manifest)
        sights.append("the worst case at every ε")
    if has_images(manifest) and not manifest.settings["keep_adversarial"]:
        changes["keep_adversarial"] = True
        sights.append("the evasions as pictures")
    if changes:
        yield Step(f"See {', and '.join(sights)}.", _rerun(variant, "closer", **changes))
