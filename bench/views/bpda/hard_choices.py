"""Finds a system's hard choices, and makes a view for each route through them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ...threat.output import all_values
from .graph import steps_between
from .hard_steps import HardSteps
from .responses import attempt, same_outputs
from .routes import Choice, Route
from .stand_in import StandIn, Trace

_MOST_ROUTES = 24
_MOST_TRIALS = 100
"""Passes to find them."""
_FEW_CLASSES = 4
"""With so few, agreeing with the answer may be chance, and a route to each costs little."""
_MOST_SPOILT = 32
_UNSEEN = "a part of it could not be searched for hard steps"


class HardChoices(NamedTuple):
    views: list[StandIn]
    covered: Route
    """The choices that have routes or that pick the class."""
    unreached: str
    """A sentence on the steps that change the answer, and have neither a route nor a soft form."""


@dataclass(frozen=True)
class _Survey:
    """A pass along one route."""

    outputs: Tensor
    choices: list[Choice]
    """Those that may matter, in order."""
    answers: list[Choice]
    """Those that pick the class. Every attack is already aimed at them."""


def piece_of(view: StandIn, x: Tensor) -> int | None:
    """How many inputs the model's code takes at a time, if that is not the whole batch."""
    with attempt(x):
        two, three = (
            replace(view, soft=True, route={}).traced(x[:count].clone().requires_grad_()).forcing
            for count in (2, 3)
        )
        if three.heights[1] > two.heights[1]:
            return 1
        if len(x) >= 3 and two.heights.keys() == three.heights.keys():
            return min(two.heights.keys() - {0, 1}, default=None)
    return None


def find_hard_choices(base: StandIn, x: Tensor) -> HardChoices:
    """`base` is the view with the system's own values that has the most stand-ins."""
    base = replace(base, soft=True, route={})
    if (free := _survey(base, {}, x)) is None:
        return HardChoices([], {}, _UNSEEN)
    routes = _routes(base, free, x)
    covered: Route = dict.fromkeys([*free.answers, *(one for route in routes for one in route)])
    views = [_along(base, route) for route in routes]
    return HardChoices(views, covered, _unreached(replace(base, route=covered), x))


def _along(base: StandIn, route: Route) -> StandIn:
    cause = f"It makes a hard choice by {next(iter(route)).name}."
    return base.adding(cause, "an attack on that choice", route=route, routed=True, spare=True)


def _routes(base: StandIn, free: _Survey, x: Tensor) -> list[Route]:
    """Each option of each choice, and then of the choices that follow it, while they are few."""
    routes: list[Route] = []
    waiting: list[tuple[Route, _Survey]] = [({}, free)]
    seen, trials = [free.outputs], 0
    for start, before in waiting:  # which grows
        for choice in _after(start, before.choices):
            trials += choice.options
            if trials > _MOST_TRIALS or len(routes) + choice.options > _MOST_ROUTES:
                continue
            tried = [start | {choice: option} for option in range(choice.options)]
            ran = [(route, made) for route in tried if (made := _survey(base, route, x))]
            new = [made for _, made in ran if not any(same_outputs(made.outputs, s) for s in seen)]
            # The option that all these inputs take shows nothing new, but others may not take it.
            if new:
                routes += [route for route, _ in ran]
                seen += [made.outputs for made in new]
                waiting += ran
    return routes


def _after(route: Route, choices: list[Choice]) -> list[Choice]:
    """A layer may be just the first step of a choice that torch makes, so layers come last."""
    forced = [at for at, choice in enumerate(choices) if choice in route]
    later = choices[max(forced, default=-1) + 1 :]
    return sorted(later, key=lambda choice: choice.kind == "layer")


def _survey(base: StandIn, route: Route, x: Tensor) -> _Survey | None:
    """None if the model refuses the route, as when the choice is an assertion."""
    view, taken = replace(base, route=route), dict[Choice, list[tuple[Tensor, Tensor]]]()
    with attempt(x):
        outputs = []
        for part in view.parts(x):
            part = part.clone().requires_grad_()
            output, _, _, forcing = view.traced(part)
            graph = steps_between(part, output)
            answer = view.labels.of_main(output.scores).argmax(1)
            outputs.append(all_values(output).detach())
            for choice, made in forcing.made.items():
                # A layer that the gradient passes through is no more than a layer.
                if choice in route or (made.used and made.step not in graph and choice.place >= 0):
                    taken.setdefault(choice, []).append((made.taken, answer))
        answers = [choice for choice in taken if _picks_the_class(view, choice, taken[choice])]
        return _Survey(torch.cat(outputs), [one for one in taken if one not in answers], answers)
    return None


def _picks_the_class(view: StandIn, choice: Choice, taken: list[tuple[Tensor, Tensor]]) -> bool:
    classes = len(view.labels.main)
    if not view.labels.exclusive or choice.options != classes or classes <= _FEW_CLASSES:
        return False
    agreement = torch.cat([option == answer for option, answer in taken]).float().mean()
    return bool(agreement >= 0.5)


def _unreached(view: StandIn, x: Tensor) -> str:
    def run(spoilt: int | None) -> tuple[Tensor, Trace, HardSteps]:
        start, watcher = x.clone().requires_grad_(), HardSteps(spoilt)
        return start, replace(view, identity=False).traced(start, watcher), watcher

    x = view.parts(x)[0]  # the route's choices have their places in such a pass
    suspects, names = None, list[str]()
    with attempt(x):
        start, trace, watcher = run(None)
        if watcher.missed_some:
            return _UNSEEN
        graph, outputs = steps_between(start, trace.output), all_values(trace.output)
        singles = [step.name for step in watcher.steps if step.size == 1]
        suspects = [
            (number, step.name)
            for number, step in enumerate(watcher.steps)
            if not step.is_attacked(graph)
            # One number for a whole batch is a check or a scale, and no input's decision.
            and (step.size > 1 or singles.count(step.name) >= len(x))
            # The identity gets past whatever is done to the whole input.
            and not (view.identity and step.size == x.numel())
        ]
    if suspects is None:
        return _UNSEEN
    for number, name in suspects[:_MOST_SPOILT]:
        if name not in names:
            with attempt(x):
                if not same_outputs(all_values(run(number)[1].output), outputs):
                    names.append(name)
    return f"{', '.join(names)} got no gradient" if names else ""
