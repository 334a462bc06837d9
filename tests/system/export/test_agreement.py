from types import SimpleNamespace

import pytest
import torch

from bench.errors import NotApplicable
from bench.system.export.agreement import on_clean_samples, on_evasions
from bench.threat.criterion import Criterion
from bench.threat.output import Output

CRITERION = Criterion(("right", "wrong", "other"), (0, 1, 2), True)


def answers(lead, margin, count):
    """The wrong class leads by `lead`."""
    return Output(torch.tensor([[0, lead, -5.0]] * count), torch.full((count,), margin))


def compared(check, own, of_the_file, count=1):
    system = SimpleNamespace(answer=lambda x, size: answers(*own, count), batch_size=count)
    batch = torch.zeros(count, 1), torch.tensor([[1, 0, 0]] * count)
    return check(lambda x: answers(*of_the_file, count), system, [batch], CRITERION)


@pytest.mark.parametrize(
    ("own", "of_the_file"), [((1e-6, -1.0), (-1e-6, -1.0)), ((1.0, -1e-6), (1.0, 1e-6))]
)
def test_an_evasion_that_rounding_moves_across_a_boundary_is_counted_as_a_tie(own, of_the_file):
    assert compared(on_evasions, own, of_the_file).ties == 1
    assert compared(on_evasions, own, own).ties == 0


@pytest.mark.parametrize(
    ("own", "of_the_file"),
    [
        ((1e-3, -1.0), (-1e-6, -1.0)),  # the judge is sure
        ((1e-6, -1.0), (-1e-3, -1.0)),  # the file is sure
        ((1e-6, -1.0), (1e-6, 1.0)),  # near one boundary, and across the other
        ((1.0, -1e-3), (1.0, 1e-3)),
    ],
)
def test_any_larger_difference_refuses_the_file(own, of_the_file):
    with pytest.raises(NotApplicable, match="1 of 1 evasions another outcome"):
        compared(on_evasions, own, of_the_file)


def test_a_file_that_breaks_the_ties_of_many_clean_samples_is_refused():
    with pytest.raises(NotApplicable, match="10 of 10 clean samples lie on its decision boundary"):
        compared(on_clean_samples, (-1.0, 0.0), (-1.0, 1e-9), count=10)


def test_a_file_that_gives_nan_is_refused():
    with pytest.raises(NotApplicable, match="NaN or infinity"):
        compared(on_clean_samples, (-1.0, -1.0), (-1.0, torch.nan))
