"""Mixed models outside the Gaussian family, by Laplace's approximation."""
