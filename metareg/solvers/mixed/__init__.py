"""The Gaussian mixed model, and what it shares with the others: arrays in, a frozen record out."""
