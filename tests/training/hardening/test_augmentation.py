import pytest
import torch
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


@pytest.mark.parametrize(("halves", "expected"), [((2, 1), "both"), ((1, 2), "shift")])
def test_images_are_flipped_only_if_that_keeps_their_labels(halves, expected, monkeypatch):
    """The class is the brighter half: the upper or lower one, or else the left or right one."""

    def stop(run):
        raise Settled(run.tuning.schedule.augment)

    monkeypatch.setattr(TrainingRun, "finish", stop)
    y = torch.arange(40) % 2
    bright = torch.eye(2)[y].view(-1, 1, *halves)
    noise = torch.rand(40, 1, 16, 16, generator=torch.Generator().manual_seed(0))
    x = (nn.functional.interpolate(bright, 16) + noise) / 2
    model = nn.Sequential(nn.Conv2d(1, 1, 1), nn.AdaptiveAvgPool2d(halves), nn.Flatten())
    nn.init.constant_(model[0].weight, 5)
    with pytest.raises(Settled, match=expected):
        bench.harden(model, x, y, norm="linf", eps=0.1, exclusive=True, quiet=True)
