"""The mixed model: its variances, posterior, tests and predictions, in any family."""
