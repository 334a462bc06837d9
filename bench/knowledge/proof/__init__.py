"""Weighted proof tracing: the sets of outputs that contradict a theory."""
