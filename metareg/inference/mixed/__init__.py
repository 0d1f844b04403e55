"""What follows from a mixed model with one grouping column, in any family."""
