"""What every other package may use: limits, shipped files, plain-text tables, safe writing."""
