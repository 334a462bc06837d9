"""The published experiments that `bench reproduce` repeats."""

import bench

from . import broken_defenses, domain_knowledge, proof_tracing, rejection


@bench.hookimpl
def register_experiments() -> list[bench.Experiment]:
    return [
        *domain_knowledge.EXPERIMENTS,
        *proof_tracing.EXPERIMENTS,
        broken_defenses.EXPERIMENT,
        rejection.EXPERIMENT,
    ]
