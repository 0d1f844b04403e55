"""The Lasso, on sums or on rows."""
