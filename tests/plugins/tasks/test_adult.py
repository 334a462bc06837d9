import pandas as pd
import pytest

import bench
from bench.plugin.registry import Registry
from bench.run.datasets import load_dataset
from bench.run.runner import run
from bench.run.settings import Settings


def test_small_learns_adult_and_every_evasion_is_a_possible_row(real_data, tmp_path):
    folder, registry = real_data("adult"), Registry()
    settings = Settings(
        task="adult", data=folder, attack="apgd-ce", eps=1.2, budget="quick", samples=400,
        out=tmp_path, params={"small": {"steps": 300}},
    )  # fmt: skip
    result = run(settings, registry, load_dataset(settings, registry))
    assert (result.samples.clean == "correct").mean() > 0.8
    rows = pd.read_csv(tmp_path / "evasions.csv")
    people = pd.read_csv(folder / "adult.test", header=None, skiprows=1, skipinitialspace=True)
    people = people.loc[rows["index"]].reset_index()
    fixed = {0: "age", 5: "marital_status", 7: "relationship", 8: "race", 9: "sex", 13: "country"}
    assert len(rows) > 100 and (rows.occupation != people[6]).any()
    assert all((rows[name] == people[at]).all() for at, name in fixed.items())
    assert rows.education_num.between(people[4], 16).all() and rows.hours.isin(range(1, 100)).all()
    assert (rows.capital_gain * rows.capital_loss == 0).all()
    assert ((rows.occupation == "?") == rows.workclass.isin(["?", "Never-worked"])).all()


@pytest.mark.parametrize(
    ("given", "message"), [({"task": "digits"}, "this task is none"), ({"data": "."}, "no .csv")]
)
def test_features_are_refused_for_images(given, message):
    with pytest.raises(bench.BenchError, match=message):
        load_dataset(Settings(features="f.toml", **given), Registry())
