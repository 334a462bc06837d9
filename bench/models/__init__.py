"""Classifiers: loading, training, defending and speeding up."""
