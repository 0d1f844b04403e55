"""What looks wrong in a table that can still be fitted."""
