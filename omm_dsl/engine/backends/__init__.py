"""Solvers of one round's game: the kernel's own, cvxpy's, and any that a user plugs in."""
