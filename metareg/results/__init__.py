"""The fit functions, and the objects that they give to users."""
