"""A run's folder, in each of its formats."""
