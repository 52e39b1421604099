"""Whole runs: over a table, resumed, in many streams, in simulation, and as an audit.

A run over a table starts in `running.py`. `resuming.py` checks a saved state against the table, and
`table_run.py` goes through the rows.
"""
