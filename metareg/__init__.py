"""Sparse regression for many small related groups."""
