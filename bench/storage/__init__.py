"""Atomic files, hashes and the cache."""
