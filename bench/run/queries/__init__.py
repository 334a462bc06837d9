"""Runs on models that can only be called: their meters, the log of answers, and the rations."""
