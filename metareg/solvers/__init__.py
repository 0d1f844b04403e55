"""Arrays in, a frozen solution out. No names, no pandas, no printing, no warnings."""
