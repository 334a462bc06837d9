"""`bench harden`: fine-tunes a model, chooses a checkpoint, and measures it before and after."""
