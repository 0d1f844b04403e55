"""What marginal means, trends and contrasts say of themselves."""
