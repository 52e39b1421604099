"""The weight rules. Each is one object: its state, its update, its bound and its wording."""
