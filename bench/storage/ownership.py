"""Tells the files that bench wrote in a run's folder from those that a user put there."""

import json
import re
from pathlib import Path

from ..cache.atomic_files import PARTIAL_SUFFIX
from ..evidence.manifest import THREATS, Manifest

FOLDERS = ("records", "perturbations", "adversarial", "figures")
TABLES = ("summary.csv", "samples.csv", "table.md", "table.tex", "table.csv")
SEEDS = "seeds.json"
OPTIONAL = (
    *("evasions.csv", "pairs.csv", "curve.csv", "curve.png"),
    *("roc.csv", "roc.png", "tradeoff.png", "corruptions.csv"),
    *("queries.csv", "queries.png"),
)
"""The files that only some runs have."""
SYSTEMS = ("systems/*.onnx", "systems/*.pt2")

# These are known by their names, since a damaged one has nothing else to go by.
_CELL = rf"[\w+.-]+_(none|all|{'|'.join(THREATS)})_[\w+.-]+_\d+"
_SHARD = rf"{_CELL}_[0-9a-f]{{8}}"
_EXAMPLES = rf"{_CELL}(_kept-from_[\w+.-]+)?\.npz"
_PARTIAL = rf"\.[0-9a-f]{{32}}{re.escape(PARTIAL_SUFFIX)}"
# A run need not have these, so a user may have taken the name. They are known by their content.
_MARKS = {
    "samples.csv": b"model,defense,index,name,label,clean,",
    "evasions.csv": b"model,defense,index,label,evaded_at,changes,",
    SEEDS: b'"compared_seeds"',
    "summary.csv": b"eps,norm,samples,seeds,accuracy,",  # over seeds; a run always has its own
    "pairs.csv": b"second_defense,eps,difference,ci_low,ci_high,p,p_uncorrected",
    "curve.csv": b"model,defense,eps,worst_case,",
    "curve.png": b"bench report",
    "roc.csv": b"model,defense,eps,threshold,tpr,fpr,",
    "corruptions.csv": b"model,defense,kind,severity,samples,",
    "queries.csv": b"model,defense,eps,queries,worst_case",
    "queries.png": b"bench report",
    "roc.png": b"bench report",
    "tradeoff.png": b"bench report",
    "report.html": b"bench report",
    "comparison.*": b"bench report",
    "figures/*.png": b"bench report",
    "figures/*.pdf": b"bench report",
    "check.xml": b'name="bench check"',
    "check.md": b"### Robustness check",
    **dict.fromkeys(SYSTEMS, b'"bench_version"'),
}


def optional_files(manifest: Manifest) -> list[str]:
    """Those that this run will write."""
    wanted = {
        "evasions": bool(manifest.protocol["features"]),
        "pairs": len(manifest.rows) > 1,
        "curve": manifest.has_curve,
        "corruptions": manifest.has_kinds,
        "queries": bool(manifest.query_budget),
        "roc": manifest.has_roc,
        "tradeoff": manifest.has_rate_sweep,
    }
    return [name for name in OPTIONAL if wanted[Path(name).stem]]


def shards(folder: Path) -> list[Path]:
    return _named(folder / "records", rf"{_SHARD}\.parquet")


def perturbations(folder: Path) -> list[Path]:
    return _named(folder / "perturbations", rf"{_SHARD}\.npz")


def examples(folder: Path) -> list[Path]:
    kept = folder / "adversarial"
    return [*_named(kept, _EXAMPLES), *_named(kept / "originals", r"\d+-\d+\.npz")]


def partial_files(folder: Path) -> list[Path]:
    folders = (".", *FOLDERS, "systems")
    return [path for name in folders for path in _named(folder / name, _PARTIAL)]


def marked(folder: Path, *patterns: str) -> list[Path]:
    """The files of these patterns that carry bench's mark."""
    return [
        path
        for pattern in patterns
        for path in folder.glob(pattern)
        if path.is_file() and _MARKS[pattern] in path.read_bytes()
    ]


def is_remains_of_a_run(manifest: Path) -> bool:
    """Whether a manifest that is missing or does not open was a run's."""
    content = manifest.read_bytes() if manifest.exists() else b""
    if re.match(rb'\{\s*"format": \d+,\s*"bench_version"', content):
        return True
    try:
        stored = json.loads(content)
    except (ValueError, RecursionError):
        stored = None
    is_foreign = isinstance(stored, dict) and stored and not stored.keys() & Manifest.model_fields
    return not is_foreign and bool(shards(manifest.parent))


def _named(folder: Path, pattern: str) -> list[Path]:
    return [path for path in folder.glob("*") if re.fullmatch(pattern, path.name)]
