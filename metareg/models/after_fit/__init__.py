"""What is worked out from a finished fit of any model, on request."""
