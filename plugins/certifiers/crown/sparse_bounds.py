"""CROWN's bounds for neurons that see a small part of the input, with sparse coefficients."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from .activations.envelope import Envelope
from .network import Network
from .regions import Region

_DENSEST = 0.2
_MOST_ENTRIES = 20_000_000


def is_local(network: Network) -> bool:
    """Whether a typical output depends on so few inputs that sparse products are the faster."""
    if sum(layer.cost for layer in network.layers) > _MOST_ENTRIES:
        return False
    c = torch.zeros(1, len(network.layers[-1].bias), dtype=torch.float64)
    c[0, len(c[0]) * 4 // 7] = 1  # a share that is seldom at an image's edge
    seen = network.pull(c, lambda _index, a: a).a
    return 0 < int(seen.count_nonzero()) <= _DENSEST * network.inputs


def local_bounds(
    network: Network,
    envelopes: tuple[Envelope | None, ...],
    region: Region,
    outputs: Tensor,
    sign: int,
) -> Tensor:
    """[K]: lower bounds on `sign` times each of those outputs."""
    count = len(outputs)
    rows = np.full(count, float(sign)), outputs.numpy(), np.arange(count + 1)
    pending = {len(network.layers): csr_array(rows, (count, len(network.layers[-1].bias)))}
    constant = np.zeros(count)
    for index, layer in reversed(list(enumerate(network.layers))):
        if (a := pending.pop(index + 1, None)) is None:
            continue
        if (envelope := envelopes[index]) is not None:
            leak = 0 if layer.leak is None else layer.leak.numpy()[a.indices]
            bent, at = a.data * (1 - leak), a.indices
            lower, upper = (torch.cat(line[:2]).numpy() for line in envelope.lines)
            # The upper line's slopes and offsets come after the lower one's.
            chosen = at + lower.shape[1] * (bent < 0)
            slope, offset = np.hstack([lower, upper]).take(chosen, 1)
            constant += csr_array((bent * offset, at, a.indptr), a.shape) @ np.ones(a.shape[1])
            a = csr_array((leak * a.data + bent * slope, at, a.indptr), a.shape, copy=True)
            a.eliminate_zeros()
        constant += a @ layer.bias.numpy()
        if layer.error is not None:
            # Not abs(a), which sorts the indices in place, and another matrix may share them.
            constant -= csr_array((abs(a.data), a.indices, a.indptr), a.shape) @ layer.error.numpy()
        for source, maps in layer.terms:
            part = a
            for linear in reversed(maps):
                part = part @ linear.sparse
            pending[source] = pending[source] + part if source in pending else part
    a = pending.get(0, csr_array((count, network.inputs)))
    return torch.from_numpy(constant) + region.least(torch.from_numpy(a.toarray())).value
