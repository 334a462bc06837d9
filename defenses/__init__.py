"""The built-in defences."""

import bench

from .kb_reject import KB_REJECT, KB_REJECT_PROOF
from .neural_rejection import NR


@bench.hookimpl
def register_defenses() -> list[bench.Defense]:
    return [KB_REJECT, NR, KB_REJECT_PROOF]
