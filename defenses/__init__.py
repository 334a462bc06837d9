"""The built-in defences."""

import bench

from .kb_reject import KB_REJECT


@bench.hookimpl
def register_defenses() -> list[bench.Defense]:
    return [KB_REJECT]
