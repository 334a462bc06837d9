"""Refuses inputs whose values are not what the model takes."""

import numpy as np

from ...data.dataset import Dataset
from ...data.domain import Domain
from ...data.faint_inputs import faint_peak
from ...data.tabular.domain import TableDomain
from ...data.tabular.width_mismatch import width_in
from ...errors import BenchError
from ...model.trial_calls import Caller


def require_whole_inputs(dtype: str | None, domain: Domain) -> None:
    """A cast to an integer type must change nothing, or the judge would see another input."""
    if dtype is None or not dtype.startswith(("int", "uint", "bool")):
        return
    if isinstance(domain, TableDomain):
        if real := [feature.name for feature in domain.features if feature.kind == "real"]:
            raise BenchError(
                f'The model takes {dtype} inputs. Give {real[0]} kind = "integer" in the '
                "features file."
            )
        steps = [1.0]
    else:
        steps = [(high - low) / ((domain.levels or np.inf) - 1) for low, high in domain.bounds]
    least, most = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    fitting = all(least <= low and high <= most and low % 1 == 0 for low, high in domain.bounds)
    if not (fitting and all(step >= 1 and step % 1 == 0 for step in steps)):
        raise BenchError(
            f"The model takes {dtype} inputs, but the data is in {domain}. Give whole numbers that "
            "fit that type with --bounds and --levels, such as --bounds 0,255 --levels 256."
        )


def require_table_width(caller: Caller, dataset: Dataset) -> None:
    """Turns torch's error about matrix shapes into one about the data's columns."""
    domain, x = dataset.domain, dataset.test[:2].inputs()
    if x.ndim != 2:
        return
    try:
        caller.returned(x)
    except BenchError as error:
        if not (taken := width_in(str(error.__cause__ or error), x.shape[1])):
            raise
        if isinstance(domain, TableDomain):
            raise BenchError(domain.misfit(taken)) from error
        raise BenchError(
            f"The model takes {taken} inputs, but the data has {x.shape[1]} columns. Give it the "
            "columns that it was trained on. If it takes one of them as one-hot, give a features "
            'file in which that has kind = "category".'
        ) from error


def refuse_faint_inputs(dataset: Dataset) -> None:
    """For a run without `--bounds`."""
    if dataset.domain.is_unit and (peak := faint_peak(dataset.test, dataset.domain)):
        raise BenchError(
            f"No input value is above {peak:.3g}, but ε is for inputs from 0 to 1. They look "
            "divided by 255 twice, or like 8-bit values in 16-bit files: scale them so that "
            "white is 1. If they are right, state their range with --bounds, as in --bounds 0,1."
        )
