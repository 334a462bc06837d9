"""The activations, and what encloses each over a range."""
