"""Methods that need only scores or decisions, one file for each."""
