"""Hashes, atomic files, and what is computed once."""
