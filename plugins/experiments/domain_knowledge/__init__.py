"""The experiments of Melacci et al. on domain knowledge against adversarial attacks."""

from . import digits_study, figures, pairing, tables, toy, trace, tuning

EXPERIMENTS = [
    toy.EXPERIMENT,
    tuning.EXPERIMENT,
    tables.EXPERIMENT,
    figures.EXPERIMENT,
    pairing.EXPERIMENT,
    trace.EXPERIMENT,
    digits_study.EXPERIMENT,
]
