"""A spec, or one round of a run, told in words and formulas for a terminal or for slides."""
