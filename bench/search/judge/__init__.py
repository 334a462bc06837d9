"""Decides what an attack achieved. Nothing that the attack reports is believed.

`admission` refuses inputs that break the threat model, and `verdict` reads one answer. `ruling`
gives each sample its distance and its chance of holding. `confirmation` runs an attack so that the
ledger keeps only what the system itself has answered.
"""
