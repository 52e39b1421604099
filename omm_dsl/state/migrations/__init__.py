"""Upgrades from what earlier releases stored to the present format.

`formatN.py` takes a state from format N to the next, and `upgrade.py` chains those steps.
"""
