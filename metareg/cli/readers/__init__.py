"""Table files to frames."""
