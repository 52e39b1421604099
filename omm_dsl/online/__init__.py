"""A learner's life: its rounds, its waiting plays, its certificate and its saved state."""
