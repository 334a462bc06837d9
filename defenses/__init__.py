"""The built-in defences."""

import bench

from .confidence import CONFIDENCE
from .cpr import CPR
from .deep_neural_rejection import DNR
from .kb_learned import KB_LEARNED
from .kb_reject import KB_REJECT, KB_REJECT_PROOF
from .kb_repair import KB_REPAIR
from .mahalanobis import MAHALANOBIS
from .neural_rejection import NR
from .smoothing import COHEN, SMOOTHING
from .squeezing import SQUEEZING


@bench.hookimpl
def register_defenses() -> list[bench.Defense]:
    rivals = [CONFIDENCE, MAHALANOBIS, SQUEEZING, DNR, CPR]
    return [KB_REJECT, NR, KB_REJECT_PROOF, KB_LEARNED, KB_REPAIR, *rivals, SMOOTHING]


@bench.hookimpl
def register_certifiers() -> list[bench.Certifier]:
    return [COHEN]
