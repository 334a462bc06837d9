"""A plugin as it was written for the first release. Never edit it to suit a later one."""

import pydantic
import torch
from torch import nn

import bench
from bench.testing import check_attack, check_defense

NAMES = ("red", "green", "blue", "warm")
VECTORS = torch.tensor([[1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 0]])
RULES = "exactly_one(red, green, blue)\nwarm <-> red"


class Noise(bench.Params):
    noise: float = pydantic.Field(0.15, ge=0)
    """The standard deviation of the noise on each pixel."""


def load(setup: bench.TaskSetup) -> bench.Dataset:
    def drawn(count, seed):
        generator = torch.Generator().manual_seed(seed)
        y = VECTORS[torch.arange(count) % 3]
        noise = setup.params.noise * torch.randn(count, 3, 2, 2, generator=generator)
        # Whole levels, so that the inputs are the same to the bit on every processor.
        x = ((0.3 + 0.4 * y[:, :3, None, None] + noise).clamp(0, 1) * 16).round() / 16
        return bench.Split(x, y)

    return bench.Dataset(
        labels=bench.Labels(NAMES, main=(0, 1, 2), exclusive=True),
        train=drawn(120, 0),
        val=drawn(60, 1),
        test=drawn(24, 2),
        knowledge=bench.Knowledge.from_text(RULES, NAMES),
        models=("tiny",),
        norm="linf",
        eps=(0.08, 0.16),
    )


def build(setup: bench.ModelSetup) -> nn.Module:
    inputs = torch.Size(setup.input_shape).numel()
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, len(setup.dataset.labels.names)))


def train(network: nn.Module, setup: bench.ModelSetup) -> None:
    bench.train_network(network, setup, steps=60, learning_rate=0.1, constraint_weight=0.1)


class Step(bench.Params):
    step: float = pydantic.Field(0.25, gt=0)


def climb(problem: bench.Problem) -> torch.Tensor:
    def loss(output: bench.Output, rows):
        wrongness = problem.labels.wrongness(output.scores, problem.y[rows])
        return wrongness if output.margin is None else wrongness - output.margin.relu()

    ball: bench.Ball = problem.ball
    x = ball.random_start(problem.x, problem.random)
    for _ in range(problem.budget.steps):
        _, gradient, _ = problem.target.gradient(x, loss)
        x = ball.project(x + problem.params.step * ball.eps * ball.steepest(gradient), problem.x)
    return problem.target.evading(x)


class Faintness(nn.Module):
    def __init__(self, threshold=0.0):
        super().__init__()
        self.threshold = threshold

    def forward(self, scores):
        return -scores.abs().mean(1) - self.threshold


class Guarded(nn.Module):
    def __init__(self, classifier: bench.Classifier, margin):
        super().__init__()
        self.classifier, self.margin = classifier, margin

    def forward(self, x):
        scores = self.classifier(x)
        return bench.Output(scores, self.margin(scores))


def fit(setup: bench.DefenseSetup) -> bench.Rejector:
    state = setup.remember(lambda: {"scores": setup.apply(setup.classifier, setup.val)})
    threshold = bench.rejection_threshold(Faintness()(state["scores"]), setup.reject_rate)
    return bench.Rejector(setup.classifier, Faintness(threshold))


def fit_guarded(setup: bench.DefenseSetup) -> nn.Module:
    return Guarded(setup.classifier, Faintness(-0.5))


def study(setup: bench.ExperimentSetup) -> str:
    dataset = setup.dataset("colours")
    network = setup.trained("tiny", dataset)
    settings = {"attack": setup.attack("climb").name, "eps": 0.16, "budget": "quick"}
    result = setup.run("guarded", task="colours", defense="guarded", threat="white-box", **settings)
    direct = bench.evaluate(
        network, dataset.test.inputs(), dataset.test.y, labels=NAMES, main=NAMES[:3],
        exclusive=True, norm="linf", plugin=__file__, **settings,
    )  # fmt: skip
    both = (
        run.summary.query("defense == 'none' and attack == 'climb'") for run in (result, direct)
    )
    return " ".join(f"{lines['accuracy'].item():.1f}" for lines in both)


CLIMB = bench.Attack(name="climb", summary="Gradient ascent.", run=climb, params=Step, aware=True)
FAINT = bench.Defense(name="faint", title="Faint", version="2", fit=fit)


def check() -> None:
    check_attack(CLIMB, step=0.5)
    check_defense(FAINT)


@bench.hookimpl
def register_attacks():
    return [CLIMB]


@bench.hookimpl
def register_defenses():
    return [FAINT, bench.Defense(name="guarded", fit=fit_guarded, needs_data=False, in_all=False)]


@bench.hookimpl
def register_models():
    return [bench.Model(name="tiny", build=build, train=train)]


@bench.hookimpl
def register_tasks():
    return [bench.Task(name="colours", load=load, params=Noise)]


@bench.hookimpl
def register_experiments():
    return [bench.Experiment(name="study", run=study)]
