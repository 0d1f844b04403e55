"""The members that several results share."""
