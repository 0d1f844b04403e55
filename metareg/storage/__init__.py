"""A fitted model to a file and back, and reading tables."""
