"""The experiments of Melacci et al. on domain knowledge against adversarial attacks."""

from . import attack_trace, digits_study, figures, pairing, tables, toy, tuning, whole_paper

EXPERIMENTS = [
    whole_paper.EXPERIMENT,
    toy.EXPERIMENT,
    tuning.EXPERIMENT,
    tables.EXPERIMENT,
    figures.EXPERIMENT,
    pairing.EXPERIMENT,
    attack_trace.EXPERIMENT,
    digits_study.EXPERIMENT,
    digits_study.CERTAIN,
]
