"""Checks a run against a committed baseline, for CI."""
