"""From a checked spec to its normal form."""
