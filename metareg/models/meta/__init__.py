"""Meta sparse regression."""
