"""`worst-case`, `adaptive` and `minimal`: the scheduler, its objectives and its searches."""
