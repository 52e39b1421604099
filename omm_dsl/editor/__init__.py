"""A spec as an editor sees it, and the language server."""
