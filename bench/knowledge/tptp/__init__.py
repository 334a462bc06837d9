"""Reads first-order theories in TPTP's `fof`, `cnf` and `tff`."""
