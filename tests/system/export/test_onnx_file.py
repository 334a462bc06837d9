import pytest
import torch
from linear_toys import Function
from torch.nn.functional import logsigmoid

from bench.system.export import onnx_file
from bench.system.export.tracing import failing_as

pytest.importorskip("onnxscript")


def extremes(x):
    masked = x.masked_fill(torch.tensor([True, False, False]), -torch.inf)
    scores = torch.cat([logsigmoid(x), (x.relu() + 1e-20).log()], 1)
    return {"scores": scores, "margin": masked.logsumexp(1)}


def test_onnxruntime_gives_torchs_values_where_the_plain_export_gives_infinity():
    x = torch.tensor([[0.0, -200, -210], [-30, 300, 0.5]])
    with failing_as("the export failed"):
        content = onnx_file.serialise(torch.export.export(Function(extremes), (x,)))
    torch.testing.assert_close(onnx_file.load(content)(x)._asdict(), extremes(x))
