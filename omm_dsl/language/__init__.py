"""The two ways to write a spec, and the syntax tree that both produce.

Text goes through `scanner` and `parser`. Python code goes through `builder`, with `expressions` and
`functions`. Either way the result is a `tree.Program`, which `printer` turns back into text.
"""
