"""Certificates on tables of features, whose rows are split into cases that bounds can decide."""
