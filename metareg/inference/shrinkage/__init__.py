"""How a least-squares fit draws its tasks toward the common model."""
