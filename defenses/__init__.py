"""The built-in defences."""

import bench

from .confidence import CONFIDENCE
from .kb_learned import KB_LEARNED
from .kb_reject import KB_REJECT, KB_REJECT_PROOF
from .kb_repair import KB_REPAIR
from .neural_rejection import NR


@bench.hookimpl
def register_defenses() -> list[bench.Defense]:
    return [KB_REJECT, NR, KB_REJECT_PROOF, KB_LEARNED, KB_REPAIR, CONFIDENCE]
