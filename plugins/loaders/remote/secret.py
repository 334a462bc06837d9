"""The token. It is read from the environment for each use, so that no object holds it."""

import os
import re

import bench

VARIABLE = "BENCH_TOKEN"

_TELLING = 8
"""So many characters of a token are secret, and do not occur in other text by chance."""
_MOST_SHOWN = 200
_HIDDEN = "[token]"


def token() -> str:
    """Empty if there is none."""
    return re.sub(r"(?i)^bearer\s+", "", os.environ.get(VARIABLE, "").strip())


def authorization() -> dict[str, str]:
    # The HTTP library would repeat a header that it cannot send in its error.
    if not re.fullmatch(r"[!-~]+", token()):
        raise bench.Refused(
            f"{VARIABLE} is empty here, or has a space or a character that a header cannot hold. "
            "Set it to the token alone."
        )
    return {"Authorization": f"Bearer {token()}"}


def holds_token(text: str) -> bool:
    return len(token()) >= _TELLING and token() in text


def without_token(text: str) -> str:
    """For a name or a label from the server, which a run may store."""
    return text.replace(token(), _HIDDEN) if holds_token(text) else text


def shown(text: str) -> str:
    """A server's text for a message: short, on one line, without markup or any of the token."""
    secret, size = token(), min(len(token()), _TELLING)
    # By pieces, since a server may repeat it shortened or escaped.
    pieces = {secret[at : at + size] for at in range(len(secret) - size + 1)} - {""}
    words = text[: 50 * _MOST_SHOWN].split()
    words = ["".join(filter(str.isprintable, word)) for word in words]
    line = " ".join(_HIDDEN if any(piece in word for piece in pieces) else word for word in words)
    line = " ".join(re.sub(r"<[/!a-zA-Z][^>]*>|[`|]", " ", line).split())
    return line if len(line) <= _MOST_SHOWN else f"{line[:_MOST_SHOWN]}…"
