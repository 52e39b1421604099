"""Questions about a spec: what can be proved, what adversaries do, and how others fare."""
