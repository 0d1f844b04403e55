"""Simulating, comparing models and planning a study."""
