"""From the tree to a checked spec: names, types and indices."""
