"""A modelling language for online minimax multiobjective optimization."""
