"""What ``fit_mixed`` says of itself."""
