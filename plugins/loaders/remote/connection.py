"""HTTP requests to one server: the token, the rate limit, the time-out, and what a status means."""

import json
import os
import time
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import httpx

import bench

from .address import Address
from .retries import Busy, Transient, Unreachable, seconds_to_wait
from .secret import VARIABLE, authorization, shown, token
from .token_scope import HOST_VARIABLE

_LARGEST_REPLY = 2**28
"""In bytes. No batch of scores comes near it."""
_BEFORE_SENDING = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.PoolTimeout)
_LASTING = (HTTPStatus.NOT_IMPLEMENTED, HTTPStatus.HTTP_VERSION_NOT_SUPPORTED)
_DENIED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_FIXES = {
    404: "Check the model's name and version, and that the server speaks the v2 protocol.",
    413: "Send fewer inputs at once, with --set remote.batch_size=N.",
    429: "Send fewer requests a second, with --set remote.rate=N.",
}


@dataclass(frozen=True)
class Body:
    content: bytes
    headers: Mapping[str, str]


class Connection:
    """Its attributes are private, which keeps them out of a run's hashes."""

    def __init__(self, address: Address, with_token: bool, timeout: float, rate: float) -> None:
        self._address, self._with_token = address, with_token
        self._timeout, self._interval = timeout, 1 / rate
        self._next_start = 0.0
        self._clients: dict[int, httpx.Client] = {}
        """By process, since a fork must not share its parent's sockets."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_clients": {}, "_next_start": 0.0}

    def request(self, url: str, body: Body | None = None, fix: str = "") -> Body:
        """One GET, or one POST of the `body`. `fix` is advice for a request that is rejected."""
        headers = dict(body.headers) if body else {}
        if self._with_token:
            headers |= authorization()
        client = self._client()
        time.sleep(max(0.0, self._next_start - time.monotonic()))
        self._next_start = time.monotonic() + self._interval
        method, sent = ("POST", body.content) if body else ("GET", None)
        try:
            with client.stream(method, url, content=sent, headers=headers) as response:
                if response.is_success:
                    return Body(self._read(response), response.headers)
                fault = self._fault_of_status(response, fix)
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            fault = self._fault_of_transport(error)
        # Out here it has no context, in which the request and its headers would live on.
        raise fault

    def _client(self) -> httpx.Client:
        if os.getpid() not in self._clients:
            try:
                # With a transport given, httpx takes no proxy from the environment.
                transport = httpx.HTTPTransport() if self._address.is_loopback else None
                client = httpx.Client(
                    transport=transport, timeout=self._timeout, follow_redirects=False
                )
            except (OSError, ImportError, ValueError) as error:
                raise bench.Refused(
                    f"The HTTP client cannot start ({shown(str(error))}). Check SSL_CERT_FILE and "
                    "the proxies in the environment."
                ) from None
            weakref.finalize(self, client.close)
            self._clients[os.getpid()] = client
        return self._clients[os.getpid()]

    def _read(self, response: httpx.Response) -> bytes:
        """httpx limits each read alone, so a reply that trickles in would never time out."""
        content, deadline = bytearray(), time.monotonic() + self._timeout
        for chunk in response.iter_bytes():
            content += chunk
            if time.monotonic() > deadline:
                raise httpx.ReadTimeout("")
            if len(content) > _LARGEST_REPLY:
                raise httpx.DecodingError(f"it is over {_LARGEST_REPLY // 2**20} MiB")
        return bytes(content)

    def _fault_of_transport(self, error: Exception) -> bench.BenchError:
        url, cause = self._address.url, shown(str(error)).rstrip(".") or type(error).__name__
        if isinstance(error, httpx.ConnectError) and "[SSL" in str(error) and "EOF" not in cause:
            return bench.Refused(
                f"There is no secure connection to {url} ({cause}). Check that it speaks https. "
                "For a private certificate authority, set SSL_CERT_FILE."
            )
        if isinstance(error, _BEFORE_SENDING):
            fix = "Check the URL, and that the server runs."
            return Unreachable(f"There is no connection to {url} ({cause})", fix=fix)
        if isinstance(error, httpx.TimeoutException):
            fix = "Give it more time with --set remote.timeout=SECONDS."
            return Transient(f"{url} did not answer within {self._timeout:g} s", fix=fix)
        if isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError):
            fix = "Check the server's log, and that this is its port for HTTP."
            return Transient(f"The connection to {url} broke ({cause})", fix=fix)
        if isinstance(error, httpx.DecodingError):
            return bench.BenchError(f"The reply of {url} cannot be read ({cause}).")
        return bench.Refused(f"No request can be made to {url} ({cause}). Check the URL.")

    def _fault_of_status(self, response: httpx.Response, fix: str) -> bench.BenchError:
        status = response.status_code
        phrase = httpx.codes.get_reason_phrase(status)
        answered = f"{self._address.url} answered {status} {phrase}".rstrip()
        if 300 <= status < 400:
            # Its query may hold a secret.
            target = shown(response.headers.get("Location", "").partition("?")[0]) or "another URL"
            return bench.Refused(
                f"{answered}, and points to {target}. Redirects are not followed. If that is the "
                "model, give its URL."
            )
        if status in _DENIED:  # the text of such a reply is likely to be about the token
            return bench.Refused(f"{answered}. {self._advice_on_token()}")
        if (said := self._error_text(response)) not in ("", phrase):
            answered += f" ({said})"
        if status in (408, 429) or (status >= 500 and status not in _LASTING):
            headers = response.headers
            wait = seconds_to_wait(headers.get("Retry-After", ""), headers.get("Date", ""))
            advice = f"Check the server's log. {fix if status == 500 else ''}".rstrip()
            fault = Transient if status == 504 else Busy  # a gateway's time-out is a time-out
            return fault(answered, wait, _FIXES.get(status, advice))
        return bench.Refused(f"{answered}. {_FIXES.get(status, fix)}".rstrip())

    def _advice_on_token(self) -> str:
        if self._with_token:
            return f"It does not accept the token in {VARIABLE}, which may have expired."
        if token():
            return f"It was not sent {VARIABLE}, since {HOST_VARIABLE} names another server."
        return f"Put a token for it in the environment variable {VARIABLE}."

    def _error_text(self, response: httpx.Response) -> str:
        try:
            text = self._read(response).decode(errors="replace")
        except httpx.HTTPError:  # the status says enough
            return ""
        try:
            said = json.loads(text)["error"]
        except (ValueError, TypeError, KeyError, RecursionError):
            said = text
        return shown(str(said))
