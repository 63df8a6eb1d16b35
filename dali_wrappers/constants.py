"""Constants that can be imported without NumPy."""

HIT_Z = 2.0
"""The minimum Z of a DALI hit."""

MAX_BOND_LENGTH = 4.5
"""In Å. Consecutive C-alpha atoms that are further apart lie on either side of a chain break."""
