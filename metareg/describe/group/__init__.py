"""What ``fit_group`` says of itself."""
