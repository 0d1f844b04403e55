"""The fit functions and their results."""
