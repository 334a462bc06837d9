"""`worst-case` and `minimal` under a hard limit on queries, for a model without gradients."""
