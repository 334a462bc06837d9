"""Fig. 2: four classes in the plane, with open and with closed decision boundaries."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

import bench

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LABELS = ("cat", "animal", "motorbike", "vehicle")
RULES = """
cat -> animal
motorbike -> vehicle
vehicle -> not animal
cat or animal or motorbike or vehicle
"""
# Each cluster's centre and labels: cats, other animals, motorbikes, other vehicles.
_CENTRES = ((0.25, 0.72), (0.28, 0.3), (0.7, 0.72), (0.74, 0.28))
_VECTORS = ((1, 1, 0, 0), (0, 1, 0, 0), (0, 0, 1, 1), (0, 0, 0, 1))
_SPREAD = 0.05
_EPS = 0.2
_REJECT_RATE = 0.1
_LABELLED = 40
_GRID = 200
SIZES = {"small": (200, "quick"), "paper": (1000, "paper")}


class Bumps(nn.Module):
    """Gaussian units. Far from all of them every logit is negative, so each region is closed."""

    def __init__(self, centres: Tensor) -> None:
        super().__init__()
        self.centres = nn.Parameter(centres.clone(), requires_grad=False)
        self.head = nn.Linear(len(centres), len(LABELS), bias=False)

    def forward(self, x: Tensor) -> Tensor:
        squared = (x[:, None] - self.centres).square().sum(2)
        return self.head(4 * torch.exp(-squared / (2 * _SPREAD**2))) - 4


def drawn(count: int) -> bench.Split:
    cluster = torch.arange(count) % len(_CENTRES)
    x = torch.tensor(_CENTRES)[cluster] + _SPREAD * torch.randn(count, 2)
    return bench.Split(x.clamp(0, 1), torch.tensor(_VECTORS)[cluster])


def _trained(dataset: bench.Dataset, seed: int) -> dict[str, nn.Module]:
    assert dataset.train is not None
    layers = [nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, len(LABELS))]
    networks = {"open": nn.Sequential(*layers), "closed": Bumps(dataset.train.inputs())}
    setup = bench.ModelSetup(
        dataset=dataset,
        input_shape=(2,),
        params=bench.Params(),
        seed=seed,
        surrogate=False,
        device=torch.device("cpu"),
    )
    for network in networks.values():
        bench.train_network(network, setup, steps=400, learning_rate=0.01, constraint_weight=1)
    return networks


@bench.figure_style()
def run(setup: bench.ExperimentSetup) -> str:
    samples, budget = SIZES[setup.size]
    knowledge = bench.Knowledge.from_text(RULES, LABELS)
    train, val, test = drawn(200), drawn(200), drawn(samples)
    train.y[_LABELLED:] = -1
    labels = bench.Labels(LABELS, (0, 1, 2, 3), exclusive=False)
    dataset = bench.Dataset(labels=labels, train=train, val=val, test=test[:0], knowledge=knowledge)
    networks = _trained(dataset, setup.seed)
    figure, grid = setup.subplots(2, 2, size=(7, 7.4))
    lines = []
    for (name, network), classes, rules in zip(networks.items(), *grid, strict=True):
        result = bench.evaluate(
            network,
            test.inputs(),
            test.y,
            x_val=val.inputs(),
            y_val=val.y,
            labels=LABELS,
            exclusive=False,
            rules=knowledge,
            defense="kb-reject",
            reject_rate=_REJECT_RATE,
            attack="mka,adaptive",
            eps=_EPS,
            budget=budget,
            seed=setup.seed,
            device="cpu",
            keep_adversarial=True,
            out=setup.out / name,
            overwrite=True,
        )
        with torch.no_grad():
            on_val = knowledge.log_loss_from_logits(network(val.inputs()))
            logits = network(_plane())
        log_tau = bench.rejection_threshold(on_val, _REJECT_RATE)
        margin = knowledge.log_loss_from_logits(logits) - log_tau
        accuracy = result.summary.set_index(["attack", "defense"])["accuracy"]
        for defense, accepted in (("none", margin.isfinite()), ("kb-reject", margin <= 0)):
            clean = result.records.query(f"attack == 'clean' and defense == '{defense}'")
            correct = test[torch.tensor(clean.query("outcome == 'correct'")["index"].tolist())]
            figures = {
                "clean": accuracy["clean", defense],
                "worst case": accuracy["worst-case", defense],
                "by grid search": 100 * survivors(correct, logits, accepted) / samples,
            }
            texts = {column: f"{value:.1f}" for column, value in figures.items()}
            lines.append({"boundaries": name, "defence": defense} | texts)
        _draw_classes(classes, logits, train)
        _draw_rejection(rules, margin, test, setup.out / name)
        classes.set_title(f"{name.capitalize()} boundaries")
    legend = [grid[0][0].get_legend_handles_labels(), grid[1][0].get_legend_handles_labels()]
    handles, names = ([*top, *bottom] for top, bottom in zip(*legend, strict=True))
    figure.legend(handles, names, loc="outside lower center", ncols=4, frameon=False)
    return (
        f"{setup.save_figure(figure, 'toy')}\n\n"
        f"The rules are {', '.join(f'`{rule}`' for rule in knowledge.rules)}. Above: where each "
        "label is predicted by a ReLU network (open) and by Gaussian units (closed), both trained "
        "with the rules. Below: where the constraint loss exceeds τ, and what MKA, blind to that, "
        f"makes of one sample of each cluster.\n\n{bench.markdown_table(lines)}\n\n"
        f"All four labels right (%), on {samples} test points at ε = {_EPS} in L2 and the {budget} "
        f"budget; τ rejects {_REJECT_RATE:.0%} of clean validation data. The last column tries "
        f"every point of a {_GRID}×{_GRID} grid instead of the attacks. Both are upper bounds."
    )


def survivors(samples: bench.Split, logits: Tensor, accepted: Tensor) -> int:
    """How many samples have no point of the grid within ε that is wrong and accepted."""
    plane, predicted = _plane()[accepted], logits[accepted] > 0
    return sum(
        not (((plane - x).norm(dim=1) <= _EPS) & (predicted != y.bool()).any(1)).any()
        for x, y in zip(samples.inputs(), samples.y, strict=True)
    )


def _plane() -> Tensor:
    return torch.cartesian_prod(*[torch.linspace(0, 1, _GRID)] * 2)


def _on_grid(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    line = torch.linspace(0, 1, _GRID)
    return line, line, values.reshape(_GRID, _GRID).T


def _draw_classes(axes: "Axes", logits: Tensor, train: bench.Split) -> None:
    looks = (("#e69f00", "//"), ("#56b4e9", ""), ("#009e73", "\\\\"), ("#d55e00", ".."))
    for label in (1, 3, 0, 2):
        colour, hatch = looks[label]
        region = _on_grid(logits[:, label])
        axes.contourf(*region, [0, 1e9], colors=[colour], hatches=[hatch], alpha=0.3)
        axes.contour(*region, [0], colors=[colour], linewidths=1)
        axes.fill([], [], facecolor=colour, hatch=hatch, alpha=0.3, label=LABELS[label])
    x, known = train.inputs(), train.y[:, 0] >= 0
    axes.plot(*x[~known].T, "^", color="0.45", markersize=2.5, label="unlabelled")
    axes.plot(*x[known].T, "ko", markersize=3.5, label="labelled")
    axes.set(xlim=(0, 1), ylim=(0, 1), xticks=[], yticks=[])


def _draw_rejection(axes: "Axes", margin: Tensor, test: bench.Split, folder: Path) -> None:
    axes.contourf(*_on_grid(margin), [0, 1e9], colors=["0.8"])
    axes.fill([], [], color="0.8", label="rejected")
    clean, shown = test.inputs().numpy(), len(_CENTRES)
    axes.plot(*clean[:200].T, ".", color="0.45", markersize=2)
    with np.load(next(folder.glob("adversarial/*-none_white-box_mka_*_0.npz"))) as kept:
        start, end = clean[kept["index"][:shown]], kept["x"][:shown]
    axes.quiver(
        *start.T, *(end - start).T, angles="xy", scale_units="xy", scale=1, width=0.007, zorder=3
    )
    axes.plot([], [], "k-", label="attack")


EXPERIMENT = bench.Experiment(
    name="toy",
    title="Cats, animals, motorbikes and vehicles",
    summary="Melacci et al., Fig. 2: rejection by rules on a toy problem in the plane",
    run=run,
    seconds=lambda setup: 10 if setup.size == "small" else 120,
    in_all=(),
)
