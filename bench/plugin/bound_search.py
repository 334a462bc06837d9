"""Prepares a search for the scheduler: binds its parameters, and checks each of its runs."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..entry import Params
from ..errors import BenchError, describe
from ..runtime.memory import is_out_of_memory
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
        if isinstance(error, Exception) and is_out_of_memory(error):
            raise  # the host tries a smaller batch
        raise BenchError(f"{who} failed: {describe(error)}") from error
    if not all(map(torch.equal, originals, copies)):
        raise BenchError(f"{who} wrote to the tensors of its problem or trial. Work on a clone")
    if not isinstance(found, Tensor) or found.shape != x.shape:
        got = tuple(found.shape) if isinstance(found, Tensor) else type(found).__name__
        raise BenchError(f"{who} returned {got}, not a tensor of shape {tuple(x.shape)}")
    found = found.detach().to(x)
    if not found.isfinite().all():
        raise BenchError(f"{who} returned candidates that are NaN or infinite")
    return found
