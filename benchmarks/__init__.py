"""Measurements of speed and accuracy. `python -m benchmarks` runs them; docs/benchmarks.md has the method."""
