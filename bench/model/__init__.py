"""How a model is called, and how its answer is read."""
