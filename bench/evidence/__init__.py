"""What the judge saw, and every figure that follows from it."""
