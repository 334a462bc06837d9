"""The experiments of Govindarajulu and White on weighted proof tracing."""

from . import debiasing, missing_labels, noisy_labels

EXPERIMENTS = (missing_labels.EXPERIMENT, debiasing.EXPERIMENT, noisy_labels.EXPERIMENT)
