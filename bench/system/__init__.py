"""Loads models, fits their defences, and probes the systems that result."""
