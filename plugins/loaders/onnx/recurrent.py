"""ONNX's recurrent layers in torch, one time step after another.

`x` is [time, batch, inputs]. Weights and states have an axis for the direction first. Each layer
returns all hidden states [time, directions, batch, hidden], and then the last of each state.
"""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from .values import Untranslatable, alike

Direction = Literal["forward", "reverse", "bidirectional"]
_Cell = Callable[[int, Tensor, list[Tensor]], list[Tensor]]
"""From the direction's index, the input's part of the gates and the states, to the next states."""
_ACTIVATIONS = {"relu": torch.relu, "sigmoid": torch.sigmoid, "tanh": torch.tanh}


def rnn(
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Any = None,
    hidden: Tensor | None = None,
    *,
    activations: Any = None,
    direction: Direction = "forward",
) -> tuple[Tensor, ...]:
    functions = _functions(activations, ["tanh"])

    def cell(side: int, given: Tensor, states: list[Tensor]) -> list[Tensor]:
        return [functions[side](given + _recurrent_part(states[0], recurrence, bias, side))]

    return _unroll(cell, x, weight, bias, lengths, [hidden], recurrence.shape[2], direction)


def gru(
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Any = None,
    hidden: Tensor | None = None,
    *,
    activations: Any = None,
    direction: Direction = "forward",
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:
    functions = _functions(activations, ["sigmoid", "tanh"])

    def cell(side: int, given: Tensor, states: list[Tensor]) -> list[Tensor]:
        (gate, squash), (last,) = functions[2 * side : 2 * side + 2], states
        new, old = given.chunk(3, 1), _recurrent_part(last, recurrence, bias, side).chunk(3, 1)
        update, reset = gate(new[0] + old[0]), gate(new[1] + old[1])
        if linear_before_reset:
            kept = reset * old[2]
        else:
            kept = _recurrent_part(reset * last, recurrence, bias, side).chunk(3, 1)[2]
        return [(1 - update) * squash(new[2] + kept) + update * last]

    return _unroll(cell, x, weight, bias, lengths, [hidden], recurrence.shape[2], direction)


def lstm(
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Any = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activations: Any = None,
    direction: Direction = "forward",
) -> tuple[Tensor, ...]:
    functions = _functions(activations, ["sigmoid", "tanh", "tanh"])

    def cell(side: int, given: Tensor, states: list[Tensor]) -> list[Tensor]:
        (gate, squash_in, squash_out), (last, stored) = functions[3 * side : 3 * side + 3], states
        gates = given + _recurrent_part(last, recurrence, bias, side)
        enter, leave, keep, new = gates.chunk(4, 1)
        if peepholes is not None:
            to_enter, to_leave, to_keep = peepholes[side].chunk(3)
            enter, keep = enter + to_enter * stored, keep + to_keep * stored
        stored = gate(keep) * stored + gate(enter) * squash_in(new)
        if peepholes is not None:
            leave = leave + to_leave * stored
        return [gate(leave) * squash_out(stored), stored]

    return _unroll(cell, x, weight, bias, lengths, [hidden, memory], recurrence.shape[2], direction)


def _functions(names: list[str] | None, usual: list[str]) -> list[Callable[[Tensor], Tensor]]:
    """Those of the first direction, and then those of the second."""
    for name in names or ():
        if name.lower() not in _ACTIVATIONS:
            raise Untranslatable(f"a recurrent layer with the activation {name} is not supported")
    return [_ACTIVATIONS[name.lower()] for name in names or 2 * usual]


def _recurrent_part(hidden: Tensor, recurrence: Tensor, bias: Tensor | None, side: int) -> Tensor:
    own_bias = None if bias is None else bias[side].chunk(2)[1]
    return functional.linear(hidden, recurrence[side], own_bias)


def _unroll(
    cell: _Cell,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    lengths: Any,
    initial: list[Tensor | None],
    width: int,
    direction: Direction,
) -> tuple[Tensor, ...]:
    lengths = None if lengths is None else alike(x, lengths)[1][:, None]
    zeros, sides = x.new_zeros(x.shape[1], width), []
    for side in range(len(weight)):
        own_bias = None if bias is None else bias[side].chunk(2)[0]
        given = functional.linear(x, weight[side], own_bias).unbind()
        states = [zeros if state is None else state[side] for state in initial]
        times, outputs = range(len(given)), {}
        for time in reversed(times) if side or direction == "reverse" else times:
            after = cell(side, given[time], states)
            outputs[time] = after[0]
            if lengths is not None:  # past its end, a sequence gives zeros and keeps its states
                running = time < lengths
                outputs[time] = after[0].where(running, 0)
                after = [new.where(running, old) for new, old in zip(after, states, strict=True)]
            states = after
        sides.append([torch.stack([outputs[time] for time in times]), *states])
    every, *last = zip(*sides, strict=True)
    return torch.stack(every, 1), *map(torch.stack, last)
