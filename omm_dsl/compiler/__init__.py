"""The compiler, from a spec's syntax tree to its normal form. `passes.py` is the entry point.

`checking/` resolves names, checks types and unrolls indices, into the records of `elements.py`.
`lowering/` turns those into the arrays of a game. Both work on the trees of `expressions/`.
"""
