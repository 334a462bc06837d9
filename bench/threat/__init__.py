"""What an attack may do, how it reaches the model, and who decides the outcome."""
