"""Checks for a plugin's own tests. Each takes about a second, and raises AssertionError."""

from .attacks import check_attack
from .defenses import check_defense

__all__ = ["check_attack", "check_defense"]
