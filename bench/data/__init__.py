"""Labels, splits and tasks, and the readers of users' data."""
