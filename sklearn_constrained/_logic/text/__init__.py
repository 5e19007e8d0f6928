"""Read and write rules as text."""
