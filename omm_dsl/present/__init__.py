"""Everything that is shown to people: sentences, tables, charts, the report and explanations.

A certificate's `Facts` are worded by `findings.py` and `wording.py`, and tabulated by `tables.py`.
`summary.py` lays those out as text, and `report.py` as a page with charts. The `explain_` modules
describe a spec or a round, in the elements of `document.py`.
"""
