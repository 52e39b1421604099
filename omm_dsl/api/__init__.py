"""The classes that users hold: `Spec`, `Model`, `Learner` and `Result`."""
