"""The prover behind `check`. With no data, it bounds the two values of a spec's one-round game.

    AMF = max over outcomes y, min over strategies x, max over coordinates j, of loss_j(x, y)
    LMF = min over strategies x, max over outcomes y, max over coordinates j, of loss_j(x, y)

The Adversary Moves First in the one, and the Learner in the other. Both are taken at the worst
context. Requirements are feasible if AMF <= 0. A *lottery* is a mixed strategy of either player.

Start with `amf.py`, which runs the provers. Lower bounds come from `witnesses.py`. Upper bounds
come from guessing a best response (`shortcuts.py`, `substitution.py`), from one fixed strategy
(`fixed_strategy.py`), or from branch and bound (`regions.py`, `covering.py`).

`in_context.py` and `outcomes.py` are no part of `check`. They give the game of one context to
`Spec.losses` and to the cvxpy problems.
"""
