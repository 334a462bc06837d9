import pandas as pd
import pytest
import torch

import bench


@pytest.fixture
def setup(tmp_path):
    return bench.ExperimentSetup(size="small", out=tmp_path, device=torch.device("cpu"), seed=0)


def test_a_cached_result_is_computed_again_only_when_what_it_depends_on_changes(setup):
    counter = iter(range(9))
    inputs = [torch.zeros(2), torch.zeros(2), torch.ones(2)]
    assert [setup.cached("a/b", [x, "c"], lambda: next(counter)) for x in inputs] == [0, 0, 1]


def test_a_figure_is_saved_twice_and_linked(setup):
    figure, axes = setup.subplots(1, 2)
    assert axes.shape == (1, 2) and setup.save_figure(figure, "a.b") == "![a.b](a.b.png)"
    assert {path.name for path in setup.out.iterdir()} == {"a.b.png", "a.b.pdf"}


def test_a_markdown_table_keeps_the_digits_and_marks_what_is_missing():
    lines = [{"a": "1.50", "b": 2}, {"a": "+3.0"}]
    assert bench.markdown_table(lines).splitlines()[2:] == ["| 1.50 | 2   |", "| +3.0 | –   |"]
    frame = pd.DataFrame(lines[:1])
    assert bench.markdown_table(frame) == frame.to_markdown(index=False, disable_numparse=True)
