"""Formula and frame to arrays, and the same again for new rows."""
