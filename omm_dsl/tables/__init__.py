"""Reads a table of any kind into the columns that a spec asks for, and writes results back.

`reading.read_table` is the way in. `files` and `frames` read a source into blocks of raw cells,
`headers` finds the wanted columns, and `cells` decodes and checks them. `output` writes tables.

A *wanted* column is one that the caller asks for. To *decode* a cell is to turn it into the float
or string that the learner uses: see `columns.Column`. A *blank* is a missing value.
"""
