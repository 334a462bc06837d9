"""α,β-CROWN: bounds on a traced network, and branch and bound."""
