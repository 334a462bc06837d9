"""A run's settings, from flags, a TOML file or Python."""
