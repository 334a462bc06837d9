"""Decides whether a server gets the token."""

import os
from collections.abc import Sequence

import bench

from .address import Address, is_url, parse_address
from .secret import VARIABLE, token

HOST_VARIABLE = "BENCH_TOKEN_HOST"


def gets_token(address: Address, sources: Sequence[str]) -> bool:
    """`sources` are all the models and surrogates that the run names."""
    if not token():
        return False
    named = [parse_address(source) for source in sources if is_url(source)]
    servers = {one.host_and_port: one.host for one in (address, *named)}
    owner = os.environ.get(HOST_VARIABLE, "").strip().lower()
    if owner:
        owners = [server for server, host in servers.items() if owner in (server, host)]
    elif address in named or len(sources) <= 1:
        owners = list(servers)
    else:  # a FILE.py:FUNCTION returned this URL, and another may return one too
        owners = [*servers, "any other"]
    if len(owners) > 1:
        raise bench.BenchError(
            f"{VARIABLE} goes to one server only, and could be for {' or '.join(owners)}. Say "
            f"which, as in {HOST_VARIABLE}={address.host_and_port}."
        )
    if address.host_and_port not in owners:
        return False
    if address.scheme == "http" and not address.is_loopback:
        raise bench.BenchError(
            f"{VARIABLE} would cross the network unencrypted to {address.host}. Use https:// or "
            f"a tunnel to localhost, or unset {VARIABLE} if this server needs no token."
        )
    return True
