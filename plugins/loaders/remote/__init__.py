"""`--model URL`: a model on a server that speaks the Open Inference Protocol over HTTP."""

import bench

from .address import is_url, parse_address
from .params import RemoteParams


def _check_url(setup: bench.CardSetup) -> None:
    """Comes first in a run, so that nothing else shows or stores a URL that holds a secret."""
    parse_address(setup.source)


def _load(setup: bench.LoaderSetup) -> bench.Loaded:
    from .loading import load  # it imports httpx

    return load(setup)


REMOTE = bench.Loader(
    name="remote",
    summary="http(s)://HOST/v2/models/NAME, on KServe, Triton or MLServer",
    accepts=is_url,
    card=_check_url,
    load=_load,
    params=RemoteParams,
)
