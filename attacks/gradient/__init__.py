"""Methods that follow a gradient, one file for each."""
