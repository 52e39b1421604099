"""What every other package may use: options, limits, labels, plain-text display and files."""
