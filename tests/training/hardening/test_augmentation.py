import pytest
import torch
from linear_toys import Function
from torch import nn

import bench
from bench.hardening.training_run import TrainingRun
from bench.runtime.seeding import seeded
from bench.training.hardening.augmentation import augmented


def test_a_shift_moves_each_image_by_up_to_an_eighth_of_its_side():
    x = torch.zeros(500, 1, 16, 32)
    x[:, :, 8, 10] = 1
    with seeded(0):
        _, _, rows, columns = augmented(x, bench.Domain(), "shift").nonzero().T
    assert len(rows) == len(x)
    assert {*rows.tolist()} == {*range(6, 11)} and {*columns.tolist()} == {*range(6, 15)}


class Settled(Exception):
    pass


def halves(x):
    return x[:, 0, :8].mean((1, 2)), x[:, 0, 8:].mean((1, 2))


def sides(x):
    return halves(x.transpose(2, 3))


def even_and_odd_rows(x):
    return x[:, 0, 0::2].mean((1, 2)), x[:, 0, 1::2].mean((1, 2))


def even_and_odd_columns(x):
    return even_and_odd_rows(x.transpose(2, 3))


@pytest.mark.parametrize(
    ("brightness", "expected"),
    [
        (halves, "both"),
        (sides, "shift"),
        (even_and_odd_rows, "flip"),
        (even_and_odd_columns, "none"),
    ],
)
def test_images_are_changed_only_in_ways_that_keep_their_labels(brightness, expected, monkeypatch):
    """The class is the brighter of two parts of the image."""

    def stop(run):
        raise Settled(run.tuning.schedule.augment)

    def scores(x):
        return torch.stack(brightness(x), 1)

    monkeypatch.setattr(TrainingRun, "finish", stop)
    y = torch.arange(200) % 2
    x = torch.rand(200, 1, 16, 16, generator=torch.Generator().manual_seed(0)).requires_grad_()
    (own_part,) = torch.autograd.grad(scores(x)[range(200), y].sum(), x)
    x = (own_part.sign() + x.detach()) / 2
    model = nn.Sequential(nn.Conv2d(1, 1, 1), Function(scores))
    nn.init.constant_(model[0].weight, 5)
    with pytest.raises(Settled, match=expected):
        bench.harden(model, x, y, norm="linf", eps=0.1, exclusive=True, quiet=True)
