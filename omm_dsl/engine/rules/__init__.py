"""The weight rules, which turn past losses into the weights of the next round's game.

`rule.py` has their base class. `anytime.py` is the default rule, `fixed.py` is exponential weights,
and `custom.py` wraps a rule that a user has written in Python.
"""
