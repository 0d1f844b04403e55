"""SPATS: coefficients and a task covariance, learnt together."""
