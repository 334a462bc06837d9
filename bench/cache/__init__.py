"""Hashes, atomic writes, and the on-disk cache."""
