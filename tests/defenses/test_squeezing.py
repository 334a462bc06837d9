import numpy as np
import pytest
import torch
from digits_defenses import TEST, VAL, fitted, trained_network
from scipy.ndimage import median_filter
from scipy.special import expit, softmax
from torch import nn

import bench
from bench_defenses.squeezing import SQUEEZING, BitDepth, MedianFilter, change_log_odds

IMAGES = torch.rand(4, 3, 7, 9, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("window", [2, 3, 4])
@pytest.mark.parametrize(
    ("x", "channels", "axes"),
    [
        (IMAGES, "first", (2, 3)),
        (IMAGES.movedim(1, 3), "last", (1, 2)),
        (IMAGES[:, 0], None, (1, 2)),
        (IMAGES[:, :, 0], "first", (2,)),
    ],
)
def test_the_median_filter_is_scipys_in_any_layout(x, channels, axes, window):
    smooth = MedianFilter(bench.Domain(channels=channels), x, window)
    truth = median_filter(x.numpy(), window, axes=axes)
    np.testing.assert_array_equal(smooth(x), truth)
    np.testing.assert_array_equal(smooth(x.clone().requires_grad_()).detach(), truth)


def test_bit_depth_is_of_each_channels_own_range():
    domain = bench.Domain(((-2.0, 1.0), (0.0, 255.0)), channels="last")
    x = torch.tensor([[[[-1.6, 100.0], [0.4, 250.0]]]])
    assert BitDepth(domain, x, 2)(x).flatten().tolist() == pytest.approx([-2, 85, 0, 255])


def test_a_missing_value_stays_missing():
    domain = bench.ArrayDomain(((0.0, 3.0),), has_gaps=True)
    x = torch.tensor([[domain.gap, 1.4, 2.0]])
    assert BitDepth(domain, x, 1)(x).tolist() == [[domain.gap, 0, 3]]


@pytest.mark.parametrize("exclusive", [True, False])
def test_the_suspicion_is_the_largest_l1_distance_of_the_probabilities(exclusive):
    def probabilities(x):
        scores = trained_network()(torch.tensor(x)).double().numpy()
        return softmax(scores, 1)[:, None] if exclusive else expit(np.stack([scores, -scores], 2))

    x = TEST.inputs().numpy()
    squeezed = np.rint(x * 3) / 3, median_filter(x, (1, 1, 2, 2))
    truth = np.max([abs(probabilities(s) - probabilities(x)).sum(2) for s in squeezed], (0, 2))
    defended = fitted(SQUEEZING, exclusive=exclusive, params={"bits": 2, "window": 2})
    suspicion = defended(TEST.inputs()).margin + defended.threshold
    np.testing.assert_allclose(2 * suspicion.sigmoid(), truth, rtol=1e-3)


def test_saturation_hides_neither_order_nor_gradient():
    labels = bench.Labels(("a", "b"), (0, 1), True)
    scores = torch.tensor([[30.0, 0]] * 4)
    squeezed = torch.tensor([[26.0, 0], [25, 0], [-24, 0], [-25, 0]], requires_grad=True)
    change = change_log_odds(labels, scores, squeezed)
    assert (change.diff() > 0.9).all()
    assert (torch.autograd.grad(change.sum(), squeezed)[0][:, 0] < -0.9).all()


def test_by_default_it_takes_the_fewest_bits_that_keep_most_answers():
    def changed(bits):
        x, steps = VAL.inputs(), 2**bits - 1
        before, after = (trained_network()(at).argmax(1) for at in (x, (x * steps).round() / steps))
        return (before != after).float().mean()

    bits = min(bits for bits in range(1, 9) if changed(bits) <= 0.05)
    notes = fitted(SQUEEZING).caption_notes
    assert notes == (f"It uses a bit depth of {bits}, and no median filter.",)


@pytest.mark.parametrize(
    ("params", "cause"), [({"window": 2}, "no neighbouring pixels"), ({}, "changes no validation")]
)
def test_flags_cannot_be_squeezed(params, cause):
    flags = bench.Split(VAL.inputs().flatten(1).round(), VAL.y)
    with pytest.raises(bench.BenchError, match=cause):
        fitted(SQUEEZING, nn.Linear(64, 10), val=flags, params=params)


def test_a_few_inputs_off_the_levels_set_no_threshold():
    x = VAL.inputs().flatten(1).round()
    x[:5, 0] = 0.3
    with pytest.raises(bench.BenchError, match="fewer than it may reject"):
        fitted(SQUEEZING, nn.Linear(64, 10), val=bench.Split(x, VAL.y))


def test_it_takes_fewer_bits_than_the_data_has_whatever_float32_rounds():
    levels = (3 * VAL.inputs().flatten(1)).round().double()
    x, domain = (levels / 1.5 - 1).float(), bench.Domain(((-1, 1),))
    with bench.seeded(0):
        defended = fitted(SQUEEZING, nn.Linear(64, 10), val=bench.Split(x, VAL.y), domain=domain)
    assert defended.squeezers[0].steps == 1


def test_one_logit_is_read_by_its_sigmoid():
    with bench.seeded(0):
        network = nn.Sequential(nn.Flatten(), nn.Linear(64, 1))
    x, y = VAL.inputs(), nn.functional.one_hot(VAL.y[:, 0].long())
    defended = fitted(SQUEEZING, network, val=bench.Split(x, y), params={"bits": 1})
    change = 2 * (network(x).sigmoid() - network(x.round()).sigmoid())[:, 0].abs().detach()
    margin = defended(x).margin + defended.threshold
    torch.testing.assert_close(2 * margin.sigmoid(), change, atol=1e-5, rtol=0)
