"""The parts of a summary that several models share."""
