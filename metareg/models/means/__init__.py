"""Marginal means, trends and their contrasts, from any fit that hands over its Coefficients."""
