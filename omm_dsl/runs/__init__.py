"""Whole runs: over a table, resumed, in many streams, in simulation, and as an audit."""
