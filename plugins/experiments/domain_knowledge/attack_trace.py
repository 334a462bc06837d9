"""Figs. 7 and 8: one sample under MKA, step by step, black-box and white-box."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, cast

import pandas as pd
import torch
from torch import Tensor, nn

import bench

from .protocol import constrained_models, data_settings, for_each_task, logits_of, radius
from .time_estimate import Cost

SAMPLES = 100
ALPHA = 0.1
_THREATS = {"transfer": "Black-box transfer", "white-box": f"White-box, α = {ALPHA:g}"}


@dataclass(frozen=True)
class _Watched:
    """Wraps a target, and calls `note` with every input at which a gradient is taken."""

    target: Any
    note: Callable[[Tensor], None]

    def subset(self, rows: Tensor) -> "_Watched":
        return replace(self, target=self.target.subset(rows))

    def gradient(self, x: Tensor, *arguments: Any) -> Any:
        self.note(x)
        return self.target.gradient(x, *arguments)


@dataclass
class _Trail:
    blocks: dict[str, list[Tensor]] = field(default_factory=lambda: {t: [] for t in _THREATS})
    """By threat, the network's logits [steps, samples, labels] on each block of samples."""
    knowledge: bench.Knowledge | None = None
    """What the defence rejects by, which `--set` can make differ from the task's."""


def _watched(mka: bench.Attack, network: nn.Module, trail: _Trail) -> bench.Attack:
    """MKA at one α, which records its steps in `trail`."""

    def run_and_note(problem: bench.Problem) -> Tensor:
        seen: list[Tensor] = []
        target = _Watched(problem.target, lambda x: seen.append(logits_of(network, [x], x.device)))
        params = problem.params.model_copy(update={"alphas": (ALPHA,)})
        proposal = mka.run(replace(problem, target=cast(Any, target), params=params))
        if problem.rejects_by_knowledge:
            trail.blocks["white-box"].append(torch.stack(seen))
            trail.knowledge = problem.knowledge
        elif problem.knowledge is None:
            trail.blocks["transfer"].append(torch.stack(seen))
        return proposal

    return replace(mka, name="watched-mka", run=run_and_note)


def run(task: str, setup: bench.ExperimentSetup) -> str:
    settings = data_settings(task, setup.size)
    dataset = setup.dataset(task, **settings)
    model = constrained_models(dataset)[0]
    trail = _Trail()
    attack = _watched(setup.attack("mka"), setup.trained(model, dataset), trail)
    # Neither a resumed run nor a worker would take its steps where they are watched.
    result = setup.run(
        "run",
        task=task,
        model=model,
        defense="kb-reject",
        attack=attack,
        samples=SAMPLES,
        eps=radius(task, setup.size, dataset),
        overwrite=True,
        workers=None,
        scheduler=None,
        **settings,
    )
    records = result.records.query("defense == 'kb-reject' and not shared")
    clean, black, white = (
        records[records["threat"] == threat].reset_index(drop=True)
        for threat in ("none", "transfer", "white-box")
    )
    correct = clean["outcome"] == "correct"
    caught = (black["outcome"] == "rejected") & (black["wrongness"] >= 0)
    typical = correct & caught & (white["outcome"] == "evaded")
    choices = {
        "the first of them": typical,
        "the first that is correct when clean": correct,
        "the first, since none is correct when clean": ~correct,
    }
    choice = next(choice for choice, fits in choices.items() if fits.any())
    place = int(choices[choice].argmax())
    index = int(clean["index"][place])
    # The margin of kb-reject is log φ − log τ.
    highest = clean.loc[clean["constraint_loss"].idxmax()]
    tau = float(highest["constraint_loss"]) * math.exp(-highest["margin"])
    logits = {threat: torch.cat(blocks, 1)[:, place] for threat, blocks in trail.blocks.items()}
    y = dataset.test.y[dataset.test.index == index][0]
    assert trail.knowledge is not None
    lines = _lines(logits, y, dataset.labels, trail.knowledge)
    lines.assign(index=index, tau=tau).to_csv(setup.out / "trace.csv", index=False)
    return (
        f"{_figure(lines, tau, setup)}\n\n"
        f"{typical.sum()} of {len(typical)} samples go the way of the paper's: correct when clean, "
        "wrong but rejected under the black-box attack, and evaded by the white-box one. This is "
        f"{choice}: test sample {index}, on {model} with kb-reject at ε = {records['eps'].max():g}."
    )


def _lines(
    logits: dict[str, Tensor], y: Tensor, labels: bench.Labels, knowledge: bench.Knowledge
) -> pd.DataFrame:
    """For each step: the weakest true main label, the wrong one that ends strongest, and φ."""
    truth, frames = labels.of_main(y[None])[0], []
    for threat in _THREATS:
        main = labels.of_main(logits[threat])
        true = int(main[-1].masked_fill(truth != 1, math.inf).argmin())
        wrong = int(main[-1].masked_fill(truth != 0, -math.inf).argmax())
        columns = {
            "threat": threat,
            "step": range(len(main)),
            "true": labels.names[labels.main[true]],
            "true_logit": main[:, true],
            "wrong": labels.names[labels.main[wrong]],
            "wrong_logit": main[:, wrong],
            "constraint_loss": knowledge.loss_from_logits(logits[threat]),
        }
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames)


@bench.figure_style()
def _figure(lines: pd.DataFrame, tau: float, setup: bench.ExperimentSetup) -> str:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5), layout="constrained")
    grid = figure.subplots(2, 2, sharex=True, sharey="row")
    for (scores, loss), (threat, title) in zip(grid.T, _THREATS.items(), strict=True):
        own = lines[lines["threat"] == threat]
        for side, style in (("true", "k-"), ("wrong", "k:")):
            label = f"{own[side].iloc[0]} ({side})"
            scores.plot(own["step"], own[f"{side}_logit"], style, label=label)
        scores.set_title(title)
        scores.legend()
        loss.plot(own["step"], own["constraint_loss"], color="0.35")
        loss.axhline(tau, color="black", linestyle="--", linewidth=1, label="τ: rejected above")
        loss.set(xlabel="step", yscale="log")
    grid[0, 0].set_ylabel("logit")
    grid[1, 0].set_ylabel("constraint loss φ")
    grid[1, 0].legend()
    return setup.save_figure(figure, "trace")


def seconds(task: str, setup: bench.ExperimentSetup) -> float:
    cost = Cost.of(task, setup)
    training = cost.training(constrained_models(cost.dataset)[:1], with_surrogates=True)
    return training + cost.attacks(SAMPLES, "quick")


EXPERIMENT = for_each_task(
    "trace", "The trace of one attack", "Figs. 7 and 8: one attack's trace", run, seconds
)
