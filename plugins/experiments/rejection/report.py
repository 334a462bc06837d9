"""The leaderboard as Markdown. Every verdict is computed from the figures."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

import bench

from . import brackets
from .benchmarks import ANSWER_WITHIN, BASELINE, REJECT_RATE, RULE_BASED, UNDEFENDED
from .standings import CHOSEN, CONTROL, Standings

ALPHA = 0.05
Line = dict[Any, Any]

_OVERVIEW = (
    f"Worst-case accuracy in percent, with each defence set to reject {REJECT_RATE:.0%} of the "
    "clean validation data. A sample counts if it is accepted and right when clean, and no attack "
    f"finds an input within ε that is accepted and wrong. ▲ is above `{BASELINE}` and ▼ below it "
    f"(paired, Holm's p < {ALPHA}). † marks a figure that a diagnostic says may be too high."
)
_METHOD = f"""\
- With one seed, intervals are exact and the test is McNemar's. They hold for that one trained \
model. Several seeds share their test samples, so there seeds and samples are crossed random \
effects (Clark's min F′). Holm's correction is over the rows of each table; the intervals are not \
corrected.
- The reject rate is equal on validation data. The tables show what it came to on the test samples.
- A worst case is an upper bound: a stronger attack may lower it. Each row's examples are tried on \
all other rows of its model. Rows that reject by the model's own scores also share every query.
- A rejection under attack counts as safe. Where a table has the columns, `answered` also fails a \
sample that an input within {ANSWER_WITHIN:g} ε gets rejected, and `TPR 95%` and `TPR 99%` are the \
worst case at the threshold that accepts that share of the clean samples that are classified \
right. These and the AUC are of the first seed.
- `{CHOSEN}` is the one variant of the study that met the test samples. The study uses the quick \
budget and the first seed, on samples that also set the thresholds, so its figures only serve to \
choose. The other defences have their default parameters, and were not tuned against attacks.
- With `heads=separate`, a second network must agree with the first, which may help with no \
knowledge at all. The row with shuffled attributes deals the classes' attributes out at random, \
to show that part. Without such a row, a gain of those heads cannot be credited to the rules.
- A defence that joins by `--defense` or `--plugin` has a run of its own on the same samples, and \
shares examples only with the undefended model."""


def write_report(boards: Sequence[Standings], skipped: Sequence[str], figure: str) -> str:
    blocks = [_OVERVIEW, _overview(boards), *skipped, figure]
    blocks += [f"## Do the rules beat {BASELINE}?", "\n".join(map(_verdicts, boards))]
    blocks += brackets.section([duel for board in boards for duel in board.duels])
    for board in boards:
        blocks += [f"## {board.title}", *_section(board)]
    return "\n\n".join([*blocks, "## Method and limits", _METHOD])


def direction(line: Line) -> int:
    """1 if it beats the baseline, −1 if it loses, and 0 if the two cannot be told apart."""
    if not line["p_holm"] < ALPHA:
        return 0
    return 1 if line["difference"] > 0 else -1


def _lines(board: Standings) -> dict[str, Line]:
    return {line["defense"]: line for line in board.lines.to_dict("records")}


def _overview(boards: Sequence[Standings]) -> str:
    table: dict[str, dict[str, str]] = {}
    for board in boards:
        for name, line in _lines(board).items():
            marks = {1: " ▲", 0: "", -1: " ▼"}[direction(line)] + " †" * bool(line["too_high"])
            cell = "n/a" if line["note"] else f"{line['worst_case']:.1f}{marks}"
            table.setdefault(name, {"defence": name})[board.title] = cell
    return bench.markdown_table(list(table.values()))


def _verdicts(board: Standings) -> str:
    lines = _lines(board)
    words = {1: "beats it", 0: "cannot be told apart from it", -1: "loses to it"}

    def verdict(name: str) -> str:
        line = lines[name]
        if line["note"]:
            return "did not run"
        doubted = [f"`{one}`" for one in (name, BASELINE) if lines[one]["too_high"]]
        doubt = f"; {' and '.join(doubted)} may be too high" if doubted else ""
        figures = f"{_difference(line)}, p = {line['p_holm']:.2g}{doubt}"
        return f"{words[direction(line)]} ({figures})"

    sentences = [f"The variant chosen on validation data {verdict(CHOSEN)}."]
    if "kb-reject" in lines:
        sentences.insert(0, f"`kb-reject` {verdict('kb-reject')}.")
    if CONTROL in lines:
        sentences.append(f"With shuffled attributes, that variant {verdict(CONTROL)}.")
    others = [name for name in RULE_BASED if name in lines and name != "kb-reject"]
    sentences += [f"`{name}` {verdict(name)}." for name in others if direction(lines[name])]
    return f"- **{board.title}.** {' '.join(sentences)}"


def _section(board: Standings) -> list[str]:
    lines, first = _lines(board), board.lines.iloc[0]
    norm = {"l2": "L2", "linf": "L∞"}[first["norm"]]
    seeds = f", {first['seeds']} seeds" if first["seeds"] > 1 else ""
    about = (
        f"{board.benchmark.about} {norm} ε = {first['eps']:.3g}, {first['samples']} test samples"
        f"{seeds}, the {board.benchmark.budget} budget."
    )
    ran = [line for line in lines.values() if not line["note"]]
    ran.sort(key=lambda line: (line["defense"] == UNDEFENDED, -line["worst_case"]))
    absent = [f"- `{name}` is n/a. {line['note']}" for name, line in lines.items() if line["note"]]
    blocks = [about, bench.markdown_table(list(map(_cells, ran))), "\n".join(absent)]
    return [block for block in (*blocks, *_study(board)) if block]


def _cells(line: Line) -> dict[str, str]:
    doubt = f" † {line['too_high']}" if line["too_high"] else ""
    cells = {
        "defence": line["defense"] + doubt,
        "clean": f"{line['clean']:.1f}",
        "clean rejection": f"{line['clean_rejection']:.1f}",
        "worst case": f"{line['worst_case']:.1f} [{line['ci_low']:.1f}, {line['ci_high']:.1f}]",
        f"less {BASELINE}": "–" if pd.isna(line["p"]) else _difference(line),
        "Holm's p": "–" if pd.isna(line["p"]) else f"{line['p_holm']:.2g}",
    }
    costs = {"answered": "answered", "at_tpr_95": "TPR 95%", "at_tpr_99": "TPR 99%"}
    cells |= {title: f"{line[key]:.1f}" for key, title in costs.items() if pd.notna(line[key])}
    return cells | ({"AUC": f"{line['auc']:.2f}"} if pd.notna(line["auc"]) else {})


def _difference(line: Line) -> str:
    value, low, high = (line[f"difference{end}"] for end in ("", "_low", "_high"))
    return f"{value:+.1f} [{low:+.1f}, {high:+.1f}]".replace("-", "−")


def _study(board: Standings) -> list[str]:
    study = board.study
    table: dict[tuple[str, str], dict[str, str]] = {}
    for variant in (*study.worst_cases, *study.refusals):
        cell = "n/a" if variant in study.refusals else f"{study.worst_cases[variant]:.1f}"
        line = {"heads": variant.heads, "weighting": variant.weighting}
        line = table.setdefault((variant.heads, variant.weighting), line)
        column = f"with {BASELINE}" if variant.stacked else "alone"
        line[column] = f"**{cell}**" if variant == study.chosen else cell
    lead = (
        f"The study: worst case on {study.samples} validation samples, where `{BASELINE}` has "
        f"{study.baseline:.1f}. It chose {study.chosen or 'nothing'}."
    )
    absent = [f"- {variant} is n/a. {why}" for variant, why in study.refusals.items()]
    return [lead, bench.markdown_table(list(table.values())), "\n".join(absent)]
