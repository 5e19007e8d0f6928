"""Judge and explain a model's predictions by rules."""
