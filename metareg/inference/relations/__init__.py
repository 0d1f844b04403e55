"""What may be said of how tasks differ and relate under SPATS."""
