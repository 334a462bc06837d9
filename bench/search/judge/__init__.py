"""Decides what an input achieves. Nothing that an attack reports is believed."""
