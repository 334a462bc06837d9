"""Refuses to compare a run with a baseline that has other data, threat or signatures."""

from collections.abc import Callable, Iterator

from ..errors import BenchError
from ..evidence.manifest import THREATS, Manifest
from ..evidence.threat_differences import FIELDS, threat_differences, typed
from .baseline import Baseline, Protocol
from .stored_signature import StoredSignature, breaking_differences, format_differences

_FLAGS = {"threats": "threat", "answer_within": "answer-within"}


def refuse_incomparable(baseline: Baseline, manifest: Manifest) -> None:
    readings = _compared_signatures(baseline, manifest, breaking_differences)
    if differences := [*readings, *_other_protocol(manifest, baseline)]:
        raise BenchError(
            f"The run cannot be compared with the baseline: {'; '.join(differences)}. "
            "Run it with the baseline's settings, or write a new baseline with --update."
        )


def harmless_differences(baseline: Baseline, manifest: Manifest) -> list[str]:
    return [f"{clause}." for clause in _compared_signatures(baseline, manifest, format_differences)]


def _compared_signatures(
    baseline: Baseline,
    manifest: Manifest,
    clauses: Callable[[StoredSignature, StoredSignature], Iterator[str]],
) -> list[str]:
    """Each difference between the signatures once, with the models that it applies to."""
    now = {(row.model, row.defense): StoredSignature.of(row, manifest) for row in manifest.rows}
    models: dict[str, dict[str, None]] = {}
    for row in baseline.rows:
        if row.signature and (signature := now.get((row.model, row.defense))):
            for clause in clauses(row.signature, signature):
                models.setdefault(clause, {})[row.model] = None
    return [f"for {', '.join(names)}, {clause}" for clause, names in models.items()]


def _other_protocol(manifest: Manifest, baseline: Baseline) -> list[str]:
    then, now = baseline.protocol.model_dump(), Protocol.of(manifest).model_dump()
    # Without a surrogate, --threat white-box and the default are one and the same.
    skipped = {(skip.model, skip.defense, skip.threat, skip.attack) for skip in manifest.skipped}
    ran = {
        threat
        for row in manifest.rows
        for attack in manifest.attacks
        for threat in attack.threats
        if (row.model, row.defense, threat, attack.name) not in skipped
    }
    if ran == {cell.threat for row in baseline.rows for cell in row.cells} & {*THREATS}:
        del then["threats"]
    if None in (then["answer_within"], now["answer_within"]):  # its figures are new or missing
        del then["answer_within"]
    differences = list(threat_differences(then, now).values())
    if (prepared := then.pop("preparation")) != now["preparation"]:
        differences.append(
            f"its images are resized and cropped another way ({now['preparation'] or 'plainly'}, "
            f"not {prepared or 'plainly'})"
        )
    shares = then.pop("query_shares")
    if shares != now["query_shares"] and then["queries"] == now["queries"]:
        differences.append(
            f"{now['query_shares']} attacks on its rows and radii share the queries, not {shares}"
        )
    # These differ as a matter of course.
    if then["target"] != now["target"]:
        del then["samples"], then["data"]
    elif then["samples"] != now["samples"]:
        del then["data"]
    return differences + [
        "its test inputs or labels are other ones"
        if name == "data"
        else f"--{_FLAGS.get(name, name)} is {typed(now[name])}, not {typed(value)}"
        for name, value in then.items()
        if value != now[name] and name not in FIELDS
    ]
