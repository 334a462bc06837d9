import pytest

import bench
from bench_plugins.certifiers.crown import certify


@pytest.fixture(autouse=True)
def one_trace_for_each_model(monkeypatch):
    """Tracing takes longer than certifying these small networks."""
    trace, known = certify.trace_network, {}

    def remembered(claim, with_margin):
        key = claim.model, claim.activations, with_margin and (claim.margin or True)
        if key not in known:
            try:
                known[key] = trace(claim, with_margin)
            except bench.NotApplicable as refusal:
                known[key] = refusal
        if isinstance(known[key], Exception):
            raise known[key]
        return known[key]

    monkeypatch.setattr(certify, "trace_network", remembered)
