"""Settles how each model is called and read, or stops the run and names the setting that would."""
