"""Finds rules in a matrix of labels."""
