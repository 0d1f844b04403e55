"""What ``fit_spats`` says of itself."""
