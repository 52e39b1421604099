"""Checked expressions, and what can be done with one: fold, evaluate, enclose, classify."""
