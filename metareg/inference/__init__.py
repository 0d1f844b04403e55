"""How far to trust a fit: incoherence, bounds, refits, variance components."""
