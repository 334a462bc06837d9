"""Tables of features: which rows exist, and how they are read."""
