"""Play by responses: a lottery over a few points, each the answer to a lottery of outcomes."""
