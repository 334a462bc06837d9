"""What an exported file says of itself.

This is a stored format. Within one `FORMAT`, keys may be added, but none changes its meaning.
"""

import json
import math
from typing import Any

from ...evidence.cells import OK, of_row
from ...evidence.manifest import RowInfo
from ...report.finished_run import Run
from .agreement import Agreement

FORMAT = 1


def metadata_of(run: Run, row: RowInfo, runtime: str, clean: Agreement, evasions: Agreement) -> str:
    """As JSON. It holds no sample, and none of the run's settings that name a file."""
    manifest, protocol, signature = run.manifest, run.manifest.protocol, row.signature
    assert signature is not None
    metadata = {
        "format": FORMAT,
        "bench_version": manifest.bench_version,
        "model": row.model,
        "defense": row.defense,
        "weights": row.weights,
        "input": {
            "shape": manifest.input_shape,
            "channels": signature.channels,
            "bounds": protocol["bounds"],
            "levels": protocol["levels"],
            "columns": signature.columns,
            "preparation": protocol["preparation"],
        },
        "labels": manifest.labels,
        "main": manifest.main,
        "exclusive": manifest.exclusive,
        "rejects": row.rejects,
        "decision": _decision(manifest.exclusive, row.rejects),
        "threat": {
            "eps": manifest.eps,
            "answer_within": manifest.answer_within,
            **{key: protocol[key] for key in ("norm", "norm_params", "target", "features")},
        },
        "measured": {
            **{key: protocol[key] for key in ("task", "data", "samples", "budget", "seed")},
            "attacks": [attack.name for attack in manifest.attacks if attack.threats],
            "figures": _figures(run, row),
            "diagnostics": [
                {"code": one.code, "message": one.message, "too_high": one.too_high}
                for one in run.diagnostics
                if (row.model, row.defense) in one.rows
            ],
        },
        "checked": {
            "runtime": runtime,
            "clean": clean.inputs,
            "evasions": evasions.inputs,
            "ties": clean.ties + evasions.ties,
        },
    }
    return json.dumps(metadata, indent=1, allow_nan=False)


def _decision(exclusive: bool, rejects: bool) -> str:
    rule = "Each main label holds where its score is above 0."
    if exclusive:
        rule = "The answer is the main label with the highest score."
    return f"{rule} An input is rejected where its margin is above 0." if rejects else rule


def _figures(run: Run, row: RowInfo) -> list[dict[str, Any]]:
    """Clean, worst case, answered and certified. One attack's figure alone would be too high."""
    lines = of_row(run.summary, row).to_dict("records")
    return [
        {key: line[key] for key in ("attack", "eps", "accuracy", "ci_low", "ci_high")}
        for line in lines
        if line["threat"] in ("none", "all") and line["status"] == OK
        if math.isfinite(line["eps"])
    ]
