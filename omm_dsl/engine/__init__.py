"""The Python side of a round: it writes the round's program, and does what the kernel hands back.

`round_program.py` has the order of a round, `machine.py` runs it, and `engine.py` is the learner
that it calls. `backends/chain.py` solves and verifies games in Python, `responses/` searches among
responses, `estimates/` learns the estimates, and `rules/` has the weight rules' bounds.

Plays wait for their outcomes in `online/session.py`, and `online/certify.py` makes the certificate.
The docstring of `omm_dsl.kernel` defines line, coordinate, part, pair and subgame.
"""
