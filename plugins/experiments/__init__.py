"""The published experiments that `bench reproduce` repeats."""

import bench

from . import broken_defenses, debiasing, domain_knowledge, missing_labels, noisy_labels


@bench.hookimpl
def register_experiments() -> list[bench.Experiment]:
    return [
        *domain_knowledge.EXPERIMENTS,
        missing_labels.EXPERIMENT,
        debiasing.EXPERIMENT,
        noisy_labels.EXPERIMENT,
        broken_defenses.EXPERIMENT,
    ]
