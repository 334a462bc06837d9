"""A model with its defence: loading, training, fitting, probing, and its views."""
