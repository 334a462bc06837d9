"""Fine-tuning a classifier against a threat model: PGD training, TRADES and Gaussian noise."""
