"""What the fits of new tasks say of themselves."""
