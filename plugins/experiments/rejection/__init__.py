"""The leaderboard of defences that reject."""

from .experiment import EXPERIMENT

__all__ = ["EXPERIMENT"]
