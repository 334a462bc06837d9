"""The logits behind a classifier's last sigmoids, which are traced with a cap.

Saturated sigmoids tie, and the cap keeps a lead among them from being certified. It leaves a
certified answer as it is, but not a margin or other scores that a defence derives from the logits.
"""

from contextlib import ExitStack

from torch import Tensor

import bench


def reach_a_defense(claim: bench.Claim) -> bool:
    """Whether a margin may depend on capped logits. Raises `NotApplicable` if the scores may."""
    classifiers = (part for part in claim.model.modules() if isinstance(part, bench.Classifier))
    capped = [classifier for classifier in classifiers if classifier.highest_sigmoid]
    if not capped:
        return False
    if claim.model in capped:
        return claim.margin is not None
    calls: list[tuple[Tensor, int]] = []
    with ExitStack() as hooks:
        for classifier in capped:
            hooks.enter_context(
                classifier.register_forward_hook(
                    lambda _module, _inputs, logits: calls.append((logits, logits._version))
                )
            )
        returned = claim.model(claim.x[:1].clone())
    scores = returned if isinstance(returned, Tensor) else returned[0]
    # The input of any later call may come from the logits of an earlier one.
    if not calls or calls[0][0] is not scores or calls[0][1] != scores._version:
        raise bench.NotApplicable(
            "the model ends in sigmoids, which saturate, and its defence changes its scores. "
            "Return the logits from the model"
        )
    return True
