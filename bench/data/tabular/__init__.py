"""Tabular data: its valid inputs, and how it is read."""
