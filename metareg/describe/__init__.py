"""A fitted model to a Summary: findings, tables and charts."""
