"""Labels that form a tree or a graph."""
