"""`bench audit`: whether the attacks find evasions that are known to exist."""
