import threading

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch import nn
from torch.utils import data

import bench
from bench.data.torch_datasets import StreamedInputs
from bench.run import progress
from bench.run.shard import Shard
from bench.run.time_estimate import Forecast
from bench.runtime.seeding import seeded

with seeded(0):
    MODEL, X = nn.Linear(5, 3), torch.rand(30, 5)
Y = MODEL(X).argmax(1)
PAIRS = data.TensorDataset(X, Y)
QUICK = {"attack": "apgd-ce", "budget": "quick", "eps": 0.2}


class Items(data.Dataset):
    def __init__(self, item):
        self.item = item

    def __len__(self):
        return len(X)

    def __getitem__(self, at):
        return self.item(at)


class Stream(data.IterableDataset):
    def __init__(self, order=lambda: range(len(X))):
        self.order = order

    def __iter__(self):
        return (PAIRS[at] for at in self.order())


@pytest.mark.slow
@pytest.mark.parametrize(
    "given",
    [
        PAIRS,
        data.DataLoader(PAIRS, 7, shuffle=True, drop_last=True),
        data.DataLoader(Stream(), 4),
        Items(lambda at: {"pixel_values": X[at].numpy(), "label": int(Y[at]), "id": "a"}),
    ],
)
def test_a_dataset_or_loader_gives_what_its_arrays_do(given):
    expected = bench.evaluate(MODEL, X, Y, **QUICK).samples
    assert bench.evaluate(MODEL, given, **QUICK).samples.equals(expected)
    digests = {StreamedInputs(one, "x", bench.Domain()).digest() for one in (given, PAIRS)}
    assert len(digests) == 1


def test_a_dataset_is_read_again_and_not_held():
    x = X.clone()
    source = StreamedInputs(data.TensorDataset(x, Y), "x", bench.Domain())
    assert torch.equal(source.read(torch.tensor([9, 2])), X[[9, 2]])
    x[9] = 0
    with pytest.raises(bench.BenchError, match="other inputs each time"):
        source.read(torch.tensor([9]))
    assert StreamedInputs(data.TensorDataset(x, Y), "x", bench.Domain()).digest() != source.digest()


def jittered():
    items = Items(lambda at: (X[at] * torch.rand(()), Y[at]))
    items.transform = "Compose(RandomCrop(size=4), ToTensor())"
    return items


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (jittered(), "Take out RandomCrop"),
        (Stream(lambda: torch.randperm(len(X))), "augmentation or shuffling"),
        (data.DataLoader(PAIRS, sampler=data.WeightedRandomSampler(X[:, 0], 30)), "Weighted"),
        (Items(lambda at: (object(), 0)), "ToTensor"),
        (Items(lambda at: X[at]), "x and y go together"),
        (Items(lambda at: (X[at] - 2, 0)), "--bounds"),
        (data.Subset(PAIRS, []), "empty"),
    ],
)
def test_data_that_cannot_be_read_alike_twice_is_refused(given, cause):
    with pytest.raises(bench.BenchError, match=cause):
        bench.evaluate(MODEL, given, **QUICK)


def test_examples_need_no_folder_and_are_the_evasions_of_the_table(tmp_path):
    settings = QUICK | {"attack": "apgd-ce,minimal", "keep_adversarial": True}
    found = bench.evaluate(MODEL, X, Y, **settings).examples
    x, at = torch.tensor(np.stack(found["x"])), found["index"].tolist()
    assert len(at) > 10 and (MODEL(x).argmax(1) != Y[at]).all()
    assert (x - X[at]).norm(dim=1).numpy() == pytest.approx(found["evaded_at"], abs=1e-5)
    with pytest.raises(bench.BenchError, match="keep_adversarial=True"):
        _ = bench.evaluate(MODEL, X, Y, **QUICK).examples


def test_a_quiet_run_prints_nothing(capsys):
    bench.evaluate(MODEL, X, Y, quiet=True, **QUICK)
    assert capsys.readouterr() == ("", "")
    bench.evaluate(MODEL, X, Y, **QUICK)
    assert "100%" in capsys.readouterr().err


def test_each_setting_that_does_nothing_gets_a_warning_even_when_quiet(capsys):
    idle = {"reject_rate": 0.2, "compiler": "proof", "image_size": 8, "draws": 5, "samples": 99}
    idle |= {"overwrite": True, "surrogate": MODEL}
    params = {"mka": {"kappa": 3}, "apgd-ce": {"steps": 2}}
    settings = QUICK | idle | {"threat": "white-box", "params": params, "quiet": True}
    result = bench.evaluate(MODEL, X, Y, **settings)
    warned = [line.split()[1] for line in capsys.readouterr().err.splitlines()]
    assert sorted(warned) == sorted(f"--{name.replace('_', '-')}" for name in [*idle, "set"])
    assert "since mka does not run" in " ".join(str(result).split())


def shard(name, start):
    attack = bench.Attack(name=name, run=print)
    return Shard(attack=attack, threat="", eps=1, source="m", rows=(), start=start, stop=start + 10)


def cost(seconds):
    return pa.table({"seconds": [seconds] * 10, "forward": [100] * 10})


def test_the_estimate_after_a_resume_goes_by_what_each_attack_cost_before():
    shards = [shard(name, start) for start in (0, 10, 20) for name in ("fast", "slow")]
    forecast = Forecast(shards, usual_passes=1)
    assert forecast.at({}) == (0, None)
    forecast.finished(shards[0], cost(0.1))
    forecast.finished(shards[1], cost(10.0))
    assert forecast.at({}) == pytest.approx((1 / 3, 202))
    assert forecast.at({id(shards[3]): 300})[1] == pytest.approx(172, abs=0.1)
    forecast.finished(shards[3], cost(10.0), elapsed=50)  # two workers
    assert forecast.at({})[1] == pytest.approx(51)


def test_progress_moves_within_a_shard(monkeypatch, tmp_path, capsys):
    ticked = threading.Semaphore(0)

    def running():
        ticked.release()
        return {id(only): next(passes, 900)}

    only, passes = shard("slow", 0), iter([100, 500])
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0.001)
    with progress.shard_progress(Forecast([only], usual_passes=100), 1, running):
        assert all(ticked.acquire(timeout=60) for _ in range(3))
    lines = capsys.readouterr().err.splitlines()
    assert [line.split()[0] for line in lines[1:4]] == ["9%", "49%", "79%"]


LOADER = """
import bench

class Settings(bench.Params):
    scale: int = 1

@bench.hookimpl
def register_loaders():
    load = lambda setup: bench.Loaded(name="boxed", judged=setup.source.pop())
    accepts = lambda source: isinstance(source, set)
    return [bench.Loader(name="box", accepts=accepts, load=load, params=Settings)]
"""


@pytest.mark.parametrize("used", [False, True])
def test_a_loaders_parameters_get_a_warning_unless_it_loads(tmp_path, capsys, used):
    (tmp_path / "box.py").write_text(LOADER)
    settings = QUICK | {"plugin": [tmp_path / "box.py"], "params": {"box": {"scale": 2}}}
    bench.evaluate({MODEL} if used else MODEL, X, Y, **settings)
    assert ("box does not run" in capsys.readouterr().err) != used
