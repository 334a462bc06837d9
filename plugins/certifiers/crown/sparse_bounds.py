"""CROWN's bounds for neurons that see a small part of the input, with sparse coefficients."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from .network import Network
from .regions import Region
from .relaxation import Lines, initial_alpha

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
    network: Network, region: Region, low: Tensor, high: Tensor, outputs: Tensor, sign: int
) -> Tensor:
    """[K]: lower bounds on `sign` times each of those outputs."""
    lines, count = Lines.between(low[0], high[0]), len(outputs)
    lower = lines.on + initial_alpha(low[0], high[0])
    slopes, chords, offsets = (
        [part.numpy() for part in whole.split(network.widths)]
        for whole in (lower, lines.chord, lines.offset)
    )
    rows = np.full(count, float(sign)), outputs.numpy(), np.arange(count + 1)
    pending = {len(network.layers): csr_array(rows, (count, len(network.layers[-1].bias)))}
    constant = np.zeros(count)
    for index, layer in reversed(list(enumerate(network.layers))):
        if (a := pending.pop(index + 1, None)) is None:
            continue
        if layer.neurons:
            bent, at = a.data * (1 - layer.leak), a.indices
            constant += csr_array((np.minimum(bent, 0), at, a.indptr), a.shape) @ offsets[index]
            slope = np.where(bent > 0, slopes[index][at], chords[index][at])
            a = csr_array((layer.leak * a.data + bent * slope, at, a.indptr), a.shape, copy=True)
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
