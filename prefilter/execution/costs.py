"""Estimated CPU seconds per chain or pair of `TYPICAL_LENGTH`, fitted to the totals that the benchmarks measure."""

TYPICAL_LENGTH = 300
"""In residues."""

IMPORT = 6e-3
EMBED = 10e-3
SELECT = 5e-6
FILTERED_SEARCH = 200e-6
"""Per pair of a default search, with its alignments."""

TOP_SEARCH = 100e-6
"""The same with `top`."""

HOMOLOGY = 30e-6
"""Per pairwise sequence alignment."""

ALIGN = {"native": 400e-6, "dalilite": 0.1}
"""Per random pair, by engine."""

CANDIDATE = 3
"""The cost of aligning a pair that passes the prefilter, as a multiple of `ALIGN`."""
