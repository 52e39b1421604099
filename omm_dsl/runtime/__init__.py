"""The learner at work: rows in, actions out, and a certificate of what was kept."""
