"""A gallery of defences that hide their gradients, each with an attack written for it."""
