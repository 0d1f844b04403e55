"""Folds, grids and the rules that choose a penalty."""
