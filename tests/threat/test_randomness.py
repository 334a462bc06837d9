import numpy as np
import pytest
import torch
from scipy import stats

from bench.threat import randomness
from bench.threat.randomness import keyed_randomness

CPU = torch.device("cpu")
UNLIKELY = 1e-4
"""The draws are fixed, so no test here is flaky. A sound generator has a lower p this seldom."""


def streams(index, seed=0, attack="a", device=CPU):
    return keyed_randomness(seed, attack, torch.tensor(list(index), dtype=torch.long), device)


def as_on_a_gpu(random):
    states = torch.from_numpy(random._states.view(np.int64).copy())
    return randomness._InTorch(states, torch.arange(len(states)))


def assert_independent(first, second):
    first, second = first.flatten().double().numpy(), second.flatten().double().numpy()
    assert stats.pearsonr(first, second).pvalue > UNLIKELY
    for scale in (1, 2**20):  # the highest four bits, and the lowest
        cells = np.histogram2d(first * scale % 1, second * scale % 1, 16, [(0, 1), (0, 1)])[0]
        assert stats.chisquare(cells.flatten()).pvalue > UNLIKELY


@pytest.mark.parametrize("kind", ["uniform", "normal"])
@pytest.mark.parametrize("size", [1, 5, 784, 40_001])
def test_a_sample_draws_the_same_numbers_in_any_company(kind, size):
    crowd, alone = getattr(streams(range(50)), kind), getattr(streams([37]), kind)
    for _ in range(2):
        assert torch.equal(crowd(size)[37], alone(size)[0])


def test_a_subset_advances_the_streams_of_its_rows_and_no_others():
    random, fresh = streams(range(3)), streams(range(3))
    first, second = fresh.uniform(3), fresh.uniform(3)
    inner = random.subset(torch.tensor([2, 1])).subset(torch.tensor([1]))
    assert torch.equal(inner.uniform(3)[0], first[1])
    assert torch.equal(random.uniform(3), torch.stack([first[0], second[1], first[2]]))


def test_a_sample_that_stands_several_times_gets_its_next_draws_in_order():
    random, fresh = streams(range(2)), streams(range(2))
    a, b, c, d = (fresh.uniform(3) for _ in range(4))
    copies = random.subset(torch.tensor([1, 0, 1, 1]))
    assert torch.equal(copies.uniform(3), torch.stack([a[1], a[0], b[1], c[1]]))
    assert torch.equal(random.uniform(3), torch.stack([b[0], d[1]]))


@pytest.mark.parametrize("shape", [(), (0,), (1,), (3, 5), (9_000,), (2, 20_001), (32_769,)])
@pytest.mark.parametrize("rows", [[], [0, 1, 2], [2, 0, 2, 2, 1, 0]])
def test_a_gpus_arithmetic_gives_the_same_draws(shape, rows):
    cpu, rows = streams(range(3)), torch.tensor(rows, dtype=torch.long)
    gpu = as_on_a_gpu(cpu)
    for kind in ("uniform", "normal"):
        expected, seen = (getattr(one.subset(rows), kind)(*shape) for one in (cpu, gpu))
        assert seen.shape == (len(rows), *shape) and seen.dtype == expected.dtype == torch.float32
        assert torch.equal(seen, expected) and seen.is_contiguous() and expected.is_contiguous()
    assert torch.equal(cpu.uniform(2), gpu.uniform(2))


def test_no_draw_waits_for_the_device():
    meta = torch.device("meta")  # it holds no values, so whatever looks at one raises
    part = streams(range(3), device=meta).subset(torch.tensor([2, 2, 0], device=meta))
    assert part.normal(2, 5).device == part.uniform().device == meta


def test_the_generator_is_splitmix64():
    words = 6457827717110365317, 3203168211198807973, 9817491932198370423  # for the seed 1234567
    random = randomness._InNumpy(np.array([1234567 + randomness._STEP], np.uint64), np.arange(1))
    expected = [(word >> half) % 2**24 for word in words for half in (0, 32)]
    assert (random.uniform(6)[0] * 2**24).tolist() == expected


@pytest.mark.parametrize(("samples", "size"), [(1, 400_000), (500, 784), (20_000, 1)])
def test_draws_are_uniform_and_normal(samples, size):
    random = streams(range(samples))
    uniform, normal = (draw(size).flatten().double() for draw in (random.uniform, random.normal))
    assert uniform.min() >= 0 and uniform.max() < 1
    assert stats.kstest(uniform, "uniform").pvalue > UNLIKELY
    assert stats.kstest(normal, "norm").pvalue > UNLIKELY
    assert stats.normaltest(normal).pvalue > UNLIKELY
    tail = stats.binomtest(int((normal.abs() > 3).sum()), len(normal), 2 * stats.norm.sf(3))
    assert tail.pvalue > UNLIKELY


def test_a_normal_draw_is_never_zero_or_infinite(monkeypatch):
    levels = np.array([[0, 2**23 - 1, 2**23, 2**24 - 1]])
    monkeypatch.setattr(randomness, "_hashed", lambda *_: np.float32(levels / 2**24))
    expected = stats.norm.ppf((levels + 0.5) / 2**24)
    assert streams([0]).normal(4).numpy() == pytest.approx(expected, rel=1e-5)


def test_samples_seeds_attacks_and_successive_draws_are_independent():
    random = streams(range(400))
    draws = random.uniform(500)
    assert_independent(draws[::2], draws[1::2])
    assert_independent(draws, random.uniform(500))
    assert_independent(draws, streams(range(400), seed=1).uniform(500))
    assert_independent(draws, streams(range(-1, 399), seed=1).uniform(500))
    assert_independent(draws, streams(range(400), attack="b").uniform(500))


@pytest.mark.parametrize("lag", [1, 2, 3, 28, 2 * randomness._CACHED_WORDS])
def test_neighbouring_values_are_independent(lag):
    pairs = streams([0]).uniform(200_000 // lag, 2, lag)[0]
    assert_independent(pairs[:, 0], pairs[:, 1])
