"""Any kind of frame to columns of numbers or labels."""
