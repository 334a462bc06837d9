"""Tables 3 to 6 and the worst case, on splits that no setting was chosen on."""

from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import pandas as pd

import bench

from . import paired_tests, tuning, vs_paper
from .matched_reject_rate import match_reject_rate
from .paired_tests import Row
from .protocol import at_budget, constrained_models, data_settings, for_each_task, published, radius
from .time_estimate import Cost

SPLITS = 3
FIRST_SPLIT = 10
"""Lower ones are for choosing settings."""
_FEW_TEST_SAMPLES = 500


@dataclass(frozen=True)
class Size:
    clean_samples: int
    attacked_splits: int
    samples: int
    budget: str
    attacks: tuple[str, ...] = tuple(vs_paper.ATTACKS)
    every_row: bool = True
    """Otherwise the first plain model with and without NR, and its +C with and without rules."""
    initialisations: int = 1
    further_splits: int = 0
    """For the clean figures of the first architecture, where a split has few test samples."""


SIZES = {
    "small": Size(2000, 1, 50, "standard", ("mka",), every_row=False, further_splits=7),
    "paper": Size(10_000, SPLITS, 1000, "paper", initialisations=3),
}


class _Attacked(NamedTuple):
    results: list[bench.Result]
    clean: list[bench.Result]
    """The same rows on more samples."""
    equal: tuple[Row, Row]
    """The two defences at equal clean accuracy."""


@dataclass(frozen=True)
class _Runs:
    task: str
    setup: bench.ExperimentSetup
    dataset: bench.Dataset
    params: dict[str, dict[str, Any]]

    @property
    def size(self) -> Size:
        return SIZES[self.setup.size]

    def clean(self, split: int, start: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Each model's figures, and its samples."""
        models = self.dataset.models if split < SPLITS else _first_architecture(self.dataset)
        result = self._run("clean", split, start, models, ["none"])
        figures = vs_paper.clean_figures(result, self.dataset.labels.exclusive)
        return figures.assign(split=FIRST_SPLIT + split, start=start), result.samples

    def attacked(self, split: int, start: int) -> _Attacked:
        constrained = constrained_models(self.dataset)[0]
        rivals = (constrained, "kb-reject"), (constrained.removesuffix("+c"), "nr")
        validated = [
            self._run(f"validation-{defense}", split, start, [model], [defense], on_validation=True)
            for model, defense in rivals
        ]
        equal = match_reject_rate(_joined(validated, "records"), *rivals)
        rows = list(dict.fromkeys([*rivals, *equal]))
        groups = (
            {"all": (self.dataset.models, [defense for _, defense in rows])}
            if self.size.every_row
            else {m: ([m], [d for model, d in rows if model == m]) for m, _ in reversed(rivals)}
        )
        attack: dict[str, Any] = {
            "attack": [*self.size.attacks, "worst-case"],
            "eps": radius(self.task, self.setup.size, self.dataset),
            "budget": self.size.budget,
            "samples": min(self.size.samples, len(self.dataset.test)),
        }
        clean = [self._run(f"defended-{n}", split, start, *group) for n, group in groups.items()]
        results = [
            self._run(f"attacked-{n}", split, start, *g, **attack) for n, g in groups.items()
        ]
        return _Attacked(results, clean, equal)

    def _run(
        self, name: str, split: int, start: int, models: Any, defenses: list[str], **given: Any
    ) -> bench.Result:
        data = data_settings(self.task, self.setup.size, FIRST_SPLIT + split)
        running = {*models, *defenses}
        data["params"] |= {owner: own for owner, own in self.params.items() if owner in running}
        pool = self.dataset.val if given.get("on_validation") else self.dataset.test
        samples = min(self.size.clean_samples, len(pool or ()))
        clean: dict[str, Any] = {"attack": "none", "samples": samples}
        seed = self.setup.seed + FIRST_SPLIT + split + SPLITS * start
        return self.setup.run(
            f"{name}-{FIRST_SPLIT + split}-{start}",
            task=self.task,
            model=models,
            defense=defenses,
            seed=seed,
            **data,
            **clean | given,
        )


def run(task: str, setup: bench.ExperimentSetup) -> str:
    size, paper, choice = SIZES[setup.size], published(task), tuning.choose(task, setup)
    dataset = setup.dataset(task, **data_settings(task, setup.size, FIRST_SPLIT))
    runs = _Runs(task, setup, dataset, choice.params | {"nr": {"labels": "seen"}})
    starts, exclusive = range(size.initialisations), dataset.labels.exclusive
    splits = range(_clean_splits(size, dataset))
    parts = zip(*(runs.clean(*repeat) for repeat in product(splits, starts)), strict=True)
    clean, samples = (pd.concat(part, ignore_index=True) for part in parts)
    clean.round(4).to_csv(setup.out / "clean.csv", index=False)
    attacked = [runs.attacked(*repeat) for repeat in product(range(size.attacked_splits), starts)]
    setup.report([result for repeat in attacked for result in repeat.results])
    blocks = [
        "The published figure, if any, is in brackets. `report.html` has the intervals and plots.",
        " ".join(dataset.notes),
        "## λ and the rules' weights (Table 2)",
        choice.findings,
        "## Clean test data (Tables 3 and 4)",
        f"Mean ± deviation over {_repeats(SPLITS, size)}, each with its own seed. Each is tested "
        f"on {min(size.clean_samples, len(dataset.test)):,} samples, of "
        f"{samples['index'].nunique():,} different ones in all. The constraint loss has the rules' "
        "own weights.",
        vs_paper.clean_table(
            clean[clean["split"] < FIRST_SPLIT + SPLITS], paper["clean"], exclusive
        ),
        "The mean difference on the same split and labels ± the half-width of Student's 95% "
        f"interval over splits, which are numbered from {FIRST_SPLIT}. Splits share their samples, "
        "so it does not cover the choice of those.",
        vs_paper.gain_table(clean, paper["clean"], exclusive),
        _on_unseen_samples(samples, dataset, choice),
        *_under_attack(attacked, runs, paper["attacks"]),
    ]
    return "\n\n".join(filter(None, blocks))


def seconds(task: str, setup: bench.ExperimentSetup) -> float:
    size, cost = SIZES[setup.size], Cost.of(task, setup)
    models = cost.dataset.models
    samples = cost.training_samples + len(models) * min(size.clean_samples, len(cost.dataset.test))
    clean = SPLITS * (cost.training(models) + samples * cost.forward)
    rows = 3 * len(models) + 4 if size.every_row else 5
    attacks = size.attacked_splits * rows * cost.attacks(size.samples, size.budget)
    return tuning.seconds(task, setup) + size.initialisations * (clean + attacks)


def _on_unseen_samples(samples: pd.DataFrame, dataset: bench.Dataset, choice: tuning.Choice) -> str:
    """A task that draws its splits from one pool tests on samples that λ was chosen on."""
    pool, model = dataset.test.source.digest(), constrained_models(dataset)[0]
    seen = [
        at for part in choice.seen if part.source.digest() == pool for at in part.index.tolist()
    ]
    if (unseen := samples[~samples["index"].isin(seen)])["index"].nunique() < 2:
        return ""
    count, gain = vs_paper.gain_by_sample(unseen, model)
    return (
        f"Of the test samples, {count:,} were not in split 0's training or validation data, and so "
        f"had no part in any choice. On those, {model} gains {gain} points of accuracy, with the "
        "interval over samples."
    )


def _under_attack(attacked: list[_Attacked], runs: _Runs, paper: dict[str, Any]) -> list[str]:
    size, dataset, exclusive = runs.size, runs.dataset, runs.dataset.labels.exclusive
    results = [result for repeat in attacked for result in repeat.results]
    summary, eps = (
        _usual_rows(_joined(results, "summary")),
        radius(runs.task, runs.setup.size, dataset),
    )
    warnings = {str(diagnostic): None for result in results for diagnostic in result.diagnostics}
    clean = _usual_rows(_joined([one for repeat in attacked for one in repeat.clean], "summary"))
    labels = runs.setup.assigned("nr").get("labels", "seen")
    heading, other_eps = f"## {'Accuracy' if exclusive else 'F1Main'} (%) at ε = {eps:g} in L2", ""
    if paper:
        heading += " (Tables 5 and 6)"
        if eps != dataset.eps[0]:
            other_eps = f" The published figures are for larger images at ε = {dataset.eps[0]:g}."
    return [
        heading,
        f"{summary['samples'].iloc[0]:,} test samples of {_repeats(size.attacked_splits, size)}, "
        f"{at_budget(size.budget)} A rejection is an error at ε = 0 and safe under an attack, so a "
        "cell may be above its row's clean accuracy. Neural Rejection learns from "
        + ("the labels that the classifier saw" if labels == "seen" else "all true labels")
        + (", and knows that a sample has one class." if exclusive else ".")
        + other_eps,
        vs_paper.attack_table(summary, paper, "white-box", exclusive),
        vs_paper.attack_table(summary, paper, "transfer", exclusive),
        "\n".join(f"- {warning}" for warning in warnings),
        f"The same rows without attack, on {clean['samples'].iloc[0]:,} test samples:",
        vs_paper.defended_table(clean, paper),
        "## The paper's claims in the worst case, on the first split",
        paired_tests.CAPTION,
        paired_tests.table(_joined(attacked[0].results, "samples")),
        "## The two defences at equal clean accuracy",
        "The one that is more accurate on validation data gets the reject rate after its @, at "
        "which the two are level there. Clean accuracy is then measured on "
        f"{clean['samples'].iloc[0]:,} test samples.",
        _equal_table(attacked),
    ]


def _equal_table(attacked: list[_Attacked]) -> str:
    lines = []
    for repeat in attacked:
        clean, summary = (_joined(results, "summary") for results in (repeat.clean, repeat.results))
        worst, line = summary[summary["threat"] == "all"], {}
        for side, row in zip("AB", repeat.equal, strict=True):
            line[side] = "/".join(row)
            for title, figures in (("clean", clean), ("worst case", worst)):
                accuracy = figures.groupby(["model", "defense"])["accuracy"].first()[row]
                line[f"{side} {title}"] = f"{accuracy:.1f}"
        lines.append(
            line | paired_tests.compared(_joined(repeat.results, "samples"), *repeat.equal)
        )
    return bench.markdown_table(lines)


def _clean_splits(size: Size, dataset: bench.Dataset) -> int:
    return SPLITS + size.further_splits if len(dataset.test) < _FEW_TEST_SAMPLES else SPLITS


def _first_architecture(dataset: bench.Dataset) -> list[str]:
    return [model for model in dataset.models if model.partition("+")[0] == dataset.models[0]]


def _repeats(splits: int, size: Size) -> str:
    starts = f" and {size.initialisations} initialisations" if size.initialisations > 1 else ""
    return f"{splits} split{'s' if splits > 1 else ''}{starts}"


def _usual_rows(table: pd.DataFrame) -> pd.DataFrame:
    return table[~table["defense"].str.contains("@")]


def _joined(results: list[bench.Result], table: str) -> pd.DataFrame:
    return pd.concat([getattr(result, table) for result in results], ignore_index=True)


EXPERIMENT = for_each_task(
    "tables", "The paper's tables", "Tables 3 to 6 with the worst case", run, seconds
)
