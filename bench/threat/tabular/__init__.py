"""The ball round a tabular sample, in any norm."""
