"""The layouts of the saved records, which are the file format."""
