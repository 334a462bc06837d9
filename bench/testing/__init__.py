"""Checks for a plugin's own tests. Each raises AssertionError with the fault and its fix."""

from .attacks import check_attack
from .certifiers import check_certifier
from .defenses import check_defense
from .loaders import check_loader
from .norms import check_norm
from .searches import check_search

__all__ = [
    "check_attack",
    "check_certifier",
    "check_defense",
    "check_loader",
    "check_norm",
    "check_search",
]
