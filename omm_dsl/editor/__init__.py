"""The analysis of a spec while it is being typed, and the language server that offers it."""
