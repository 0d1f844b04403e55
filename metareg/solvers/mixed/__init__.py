"""Mixed models with one grouping column: arrays in, a frozen record out."""
