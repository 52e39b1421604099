"""Lowering: from a checked spec to its normal form. Read `form.py` first, and then `lower.py`."""
