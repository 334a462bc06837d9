"""The built-in attacks and searches."""

from functools import partial

from bench import Attack, Search, hookimpl

from .black_box.square import SquareParams, square
from .ensemble.minimal import minimal
from .ensemble.roc import roc
from .ensemble.searches import SEARCHES
from .ensemble.worst_case import EffortParams, WorstCaseParams, adaptive, worst_case
from .gradient.apgd import UntargetedParams, apgd_ce, apgd_t
from .gradient.fab import fab_t
from .gradient.mka import MkaParams, mka
from .restarts import TargetedParams

_SMOOTH = ("l2", "linf", "l1")
_ANYWHERE = ("bounds", "features", "target")
_ensemble = partial(
    Attack,
    norms=(),
    supports=_ANYWHERE,
    aware=True,
    gradients=False,
    transfers=False,
    thorough=True,
    rations=True,
)


@hookimpl
def register_attacks() -> list[Attack]:
    return [
        Attack(
            name="mka",
            title="MKA",
            summary="Flips the labels nearest to their boundary, and keeps to the rules.",
            run=mka,
            params=MkaParams,
            supports=("bounds", "features"),
            aware=True,
        ),
        Attack(
            name="apgd-ce",
            title="APGD-CE",
            summary="Auto-PGD on the cross-entropy.",
            run=apgd_ce,
            params=UntargetedParams,
            norms=_SMOOTH,
            supports=_ANYWHERE,
            single_label=True,
        ),
        Attack(
            name="apgd-t",
            title="APGD-T",
            summary="Auto-PGD on the targeted DLR loss.",
            run=apgd_t,
            norms=_SMOOTH,
            supports=_ANYWHERE,
            params=TargetedParams,
            single_label=True,
        ),
        Attack(
            name="fab-t",
            title="FAB-T",
            summary="Seeks the nearest point of each target's decision boundary.",
            run=fab_t,
            norms=_SMOOTH,
            supports=("bounds", "target"),
            params=TargetedParams,
            single_label=True,
        ),
        Attack(
            name="square",
            title="Square",
            summary="Random search on the scores; Sparse-RS in l0 and for patches.",
            run=square,
            norms=(),
            supports=_ANYWHERE,
            params=SquareParams,
            single_label=True,
            gradients=False,
        ),
        _ensemble(
            name="adaptive",
            summary="Seeks wrong and accepted against any defence.",
            run=adaptive,
            races=True,
        ),
        _ensemble(
            name="worst-case",
            summary="The headline alone: spends its passes on the samples nearest to an evasion.",
            run=worst_case,
            params=WorstCaseParams,
            pools=True,
            races=True,
            column=False,
        ),
        _ensemble(
            name="minimal",
            summary="The nearest evasion of each sample: the median, the curve and every radius.",
            run=minimal,
            params=EffortParams,
            minimal=True,
            pools=True,
            in_all=False,
            column=False,
        ),
        _ensemble(
            name="roc",
            summary="The least suspected wrong answer: a detector's ROC curve, and fixed TPRs.",
            run=roc,
            params=EffortParams,
            goal="least-margin",
            rations=False,
            pools=True,
            races=True,
            column=False,
        ),
        _ensemble(
            name="seek-rejection",
            summary="For --answer-within: worst-case, with rejection as one more wrong class.",
            run=worst_case,
            params=WorstCaseParams,
            goal="rejection",
            pools=True,
            races=True,
            in_all=False,
            column=False,
        ),
    ]


@hookimpl
def register_searches() -> list[Search]:
    return list(SEARCHES)
