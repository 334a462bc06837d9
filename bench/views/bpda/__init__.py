"""Searched views whose gradients stand in for those that a system hides."""
