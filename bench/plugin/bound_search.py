"""Prepares a search for the scheduler: binds its parameters, and checks each of its runs."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..entry import Params
from ..errors import BenchError, describe
from ..runtime.memory import is_out_of_memory
from ..search.judge.admission import finite_like
from ..search.problem import Problem, Search
from ..search.trial import Trial


def bind_search(search: Search, params: Params) -> Search:
    """The search as `problem.searches` holds it. Any fault is a `BenchError` that names it."""
    return replace(search, run=partial(_run_checked, search, params))


def _run_checked(search: Search, params: Params, problem: Problem, trial: Trial) -> Tensor:
    originals = problem.x, problem.y, trial.best, trial.classes
    x, y, best, classes = copies = [tensor.clone() for tensor in originals]
    problem = replace(problem, x=x, y=y, params=params, searches=())
    who = f"the search {search.name}"
    try:
        found = search.run(problem, replace(trial, best=best, classes=classes))
    except (Exception, SystemExit) as error:
        if is_out_of_memory(error):
            raise  # the host tries a smaller batch
        raise BenchError(f"{who} failed: {describe(error)}") from error
    if not all(map(torch.equal, originals, copies)):
        raise BenchError(f"{who} wrote to the tensors of its problem or trial. Work on a clone")
    return finite_like(found, x, who)
