"""The headline alone."""

from torch import Tensor

from bench import Params, Problem

from .adaptive import adaptive


class WorstCaseParams(Params):
    pass


def worst_case(problem: Problem) -> Tensor:
    return adaptive(problem)
