"""Solvers of one round's surrogate game, and the checks that the learner puts them through."""
