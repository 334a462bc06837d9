"""The experiments of Melacci et al. on domain knowledge against adversarial attacks."""

from . import digits_study, pairing, tables, toy, trace, tuning

EXPERIMENTS = [
    toy.EXPERIMENT,
    tuning.EXPERIMENT,
    tables.EXPERIMENT,
    pairing.EXPERIMENT,
    trace.EXPERIMENT,
    digits_study.EXPERIMENT,
]
