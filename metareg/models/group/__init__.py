"""Multi-task regression with group norms."""
