"""A Summary as text, HTML or figures. Knows no model."""
