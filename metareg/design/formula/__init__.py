"""Formula text to terms, and terms to columns."""
