"""The parts of `compare`: what two searches cost, and what one kept of the other's hits."""
