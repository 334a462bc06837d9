"""From settings to per-sample records."""
