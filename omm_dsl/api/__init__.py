"""The classes that users hold, such as `Spec` and `Learner`, and what the commands build on."""
