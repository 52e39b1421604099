"""From the model tree to the normal form: names, expansion, curvature, ranges, arrays."""
