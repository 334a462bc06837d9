"""The experiments of Melacci et al. on domain knowledge against adversarial attacks."""

from . import digits_study, everything, figures, pairing, tables, toy, trace, tuning

EXPERIMENTS = [
    everything.EXPERIMENT,
    toy.EXPERIMENT,
    tuning.EXPERIMENT,
    tables.EXPERIMENT,
    figures.EXPERIMENT,
    pairing.EXPERIMENT,
    trace.EXPERIMENT,
    digits_study.EXPERIMENT,
    digits_study.CERTAIN,
]
