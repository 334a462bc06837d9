"""Checks for a plugin's own tests. Each raises AssertionError with the fault and its fix."""

from .attacks import check_attack
from .defenses import check_defense

__all__ = ["check_attack", "check_defense"]
