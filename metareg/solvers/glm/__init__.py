"""Penalised paths for any family, by iteratively reweighted least squares."""
