"""The compiler's first stage: resolve names, check types and unroll indices.

It starts in `program.py`, which walks the statements. `resolver.py` checks their expressions.
"""
