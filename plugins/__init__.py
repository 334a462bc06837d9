"""The built-in tasks and models, and the adapters for other libraries."""
