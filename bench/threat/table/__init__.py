"""The ball round a row of a table, in any norm."""
