"""The machine and the process: memory, and the global generators."""
