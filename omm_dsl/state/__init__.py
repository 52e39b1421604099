"""Saved states: how a session is written, opened again, and carried over to a changed spec.

A state is a JSON header and named *components*, such as "accounts" or "log". Each component is a
`Saved`, with plain fields and arrays. docs/state.md lists them.

    opening.py     saves and opens a state. Start here
    snapshot.py    turns a session into components and back, with plays.py, estimates.py and
                   linearisation.py
    container.py   the zip file
    revisions.py   keeps a stale copy from overwriting a later save
    adoption.py    carries a session over to a changed spec, with memories.py and estimates.py
    migrations/    upgrades the formats of earlier releases

Restoring checks every value that compiled code will trust. It raises a `ValueError` whose text,
such as "its totals disagree", completes a message that calls the file damaged.
"""
