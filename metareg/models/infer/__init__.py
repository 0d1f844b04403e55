"""The tests that ``infer`` makes of a fit's predictors."""
