"""Each surrogate gets columns of its own, and all count in the worst case."""

import torch
from torch import nn

import bench


def test_each_surrogate_gives_the_figures_that_it_gives_alone(tmp_path):
    with bench.seeded(0):
        model, near, far, x = nn.Linear(8, 3), nn.Linear(8, 3), nn.Linear(8, 3), torch.rand(60, 8)
    model.bias.data = -model.weight.data.sum(1) / 2
    near.load_state_dict(model.state_dict())
    y = model(x).argmax(1)

    def transferred(surrogate, **given):
        usual = {"attack": "apgd-ce", "eps": 0.1, "threat": "transfer", "exclusive": True}
        result = bench.evaluate(model, x, y, surrogate=surrogate, **usual | given)
        return result, result.summary.query("threat == 'transfer'").set_index("attack")["accuracy"]

    result, both = transferred({"near": near, "far": far}, out=tmp_path, keep_adversarial=True)
    alone = [transferred(one)[1]["apgd-ce"] for one in (near, far)]
    assert both.to_dict() == {"apgd-ce@near": alone[0], "apgd-ce@far": alone[1]}
    assert alone[0] < alone[1]
    assert "APGD-CE (near)" in (tmp_path / "table.md").read_text("utf-8")
    assert result.examples["x"].notna().all() and len(result.examples)
    assert "transferred apgd-ce@near" in set(result.samples["found_by"])
