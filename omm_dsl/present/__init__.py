"""Explanations and reports."""
