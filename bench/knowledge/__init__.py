"""Logic over labels, compiled to a differentiable loss."""
