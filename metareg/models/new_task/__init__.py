"""The models that ``adapt`` makes."""
