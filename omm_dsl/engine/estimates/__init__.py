"""Estimates: a bank of Kalman filters for each, learnt online. docs/estimates.md explains them."""
