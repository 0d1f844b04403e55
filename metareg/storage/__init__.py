"""A fitted model to a file and back."""
