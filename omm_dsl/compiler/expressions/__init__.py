"""Checked expressions: their trees, their evaluation, their ranges and their curvature."""
