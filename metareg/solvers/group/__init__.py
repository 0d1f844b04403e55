"""Group norms across tasks."""
