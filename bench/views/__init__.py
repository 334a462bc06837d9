"""The ways to search a system: faster copies, translations, and stand-in gradients."""
