"""Comparing estimates with each other: the weights of contrasts, and allowing for how many there are."""
