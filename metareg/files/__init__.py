"""Reading tables, and writing files safely."""
