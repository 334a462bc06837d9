"""Reads a model's URL, in the forms in which people paste it."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

import bench

from .secret import VARIABLE, holds_token

_FORM = "http(s)://HOST[:PORT]/v2/models/NAME[/versions/VERSION]"
_PORTS = {"http": 80, "https": 443}
# All but the first two are taken only to say what is wrong with them.
_URL = re.compile(r"\s*(https?:/|grpcs?://|[^/\s]+:\d+/v[12]/models/)", re.IGNORECASE)
_MODEL = re.compile(
    r"(?P<prefix>.*)/v2/models/(?P<name>[^/:]+)(/versions/(?P<version>[^/]+))?(/infer|/ready)?"
)
_V1_MODEL = re.compile(r"(?P<prefix>.*)/v1/models/(?P<name>[^/:]+)")


@dataclass(frozen=True, kw_only=True)
class Address:
    scheme: str
    host: str
    port: int
    prefix: str
    """The path before /v2, which a gateway may add."""
    name: str
    version: str | None

    @property
    def host_and_port(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}"

    @property
    def server_url(self) -> str:
        host = self.host_and_port.removesuffix(f":{_PORTS[self.scheme]}")
        return f"{self.scheme}://{host}{self.prefix}/v2"

    @property
    def url(self) -> str:
        version = f"/versions/{self.version}" if self.version else ""
        return f"{self.server_url}/models/{self.name}{version}"

    @property
    def row(self) -> str:
        name = f"{self.name}-{self.version}" if self.version else self.name
        return re.sub(r"[^\w.-]+", "-", unquote(name))

    @property
    def is_loopback(self) -> bool:
        try:
            number = ipaddress.ip_address(self.host)
        except ValueError:
            return self.host == "localhost"
        return number.is_loopback or number.is_unspecified  # servers announce http://0.0.0.0


def is_url(source: Any) -> bool:
    return isinstance(source, str) and bool(_URL.match(source))


def parse_address(text: str) -> Address:
    """No error repeats the URL, since even a mistyped one may hold a secret."""
    text = text.strip()
    if re.search(r"[@?#;]", text) or holds_token(unquote(text)):
        raise bench.BenchError(
            "The model's URL has a user, a password, a query or the token in it, and a run stores "
            f"its URL. Give {_FORM}, and put the token in the environment variable {VARIABLE}."
        )
    try:
        parts = urlsplit(text)
        port = _PORTS[parts.scheme] if parts.port is None else parts.port
    except (ValueError, KeyError):
        port = 0
    if not (port and parts.scheme in _PORTS and parts.hostname) or re.search(r"[\s\\]", text):
        raise bench.BenchError(
            f"The model's URL cannot be read. Give {_FORM}, with the server's port for HTTP."
        )
    path = re.sub("/+", "/", parts.path).rstrip("/")
    if found := _MODEL.fullmatch(path):
        return Address(scheme=parts.scheme, host=parts.hostname, port=port, **found.groupdict())
    if found := _V1_MODEL.match(path):
        raise bench.BenchError(
            "The model's URL is one of the v1 protocol, and bench speaks v2, the Open Inference "
            f"Protocol. If the server does too, end the URL in /v2/models/{found['name']}."
        )
    raise bench.BenchError(
        f"The model's URL names no model of an inference server. Give {_FORM}. Download a model's "
        "file first, and for another protocol write a function that calls the server."
    )
