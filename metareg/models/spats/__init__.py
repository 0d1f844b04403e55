"""SPATS."""
