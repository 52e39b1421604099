"""The two ways to write a spec, text and builder, and the tree in which they meet."""
