"""The Python side of a round: it writes the round's program, and does what the kernel hands back.

`round_program.py` has the order of a round, `machine.py` runs it, and `engine.py` is the learner
that it calls. The docstring of `omm_dsl.kernel` defines line, coordinate, part, pair and subgame.
"""
