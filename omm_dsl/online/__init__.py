"""A learner's life: its rounds, its waiting plays, and the facts of its certificate.

Start at `session.py`. A session has two records of its rounds. The *ledger* has the plays that wait
for their outcomes, and the *log* has what is needed to recognise a row that was played before.
"""
