import torch

import bench


def test_a_module_that_returns_an_output_can_be_exported_and_saved(tmp_path):
    class Rejecting(torch.nn.Module):
        def forward(self, x):
            return bench.Output(2 * x, x[:, 0] - 0.5)

    x = torch.rand(4, 3, generator=torch.Generator().manual_seed(0))
    torch.export.save(torch.export.export(Rejecting(), (x,)), tmp_path / "net.pt2")
    answer = torch.export.load(tmp_path / "net.pt2").module()(x)
    assert torch.equal(answer[1], x[:, 0] - 0.5)
