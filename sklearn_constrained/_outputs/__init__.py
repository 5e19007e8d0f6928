"""Join a module's scores to a structure: the loss, predictions, and what rules see."""
