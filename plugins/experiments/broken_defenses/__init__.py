"""A gallery of defences that hide their gradients, each with an attack written for it."""

from .experiment import EXPERIMENT

__all__ = ["EXPERIMENT"]
