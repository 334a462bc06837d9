"""The figures of a report, drawn from the records."""
