"""Chains that a Python caller passes in place of files."""

import re
import zlib
from dataclasses import replace

import numpy as np

from dali_wrappers import Chain, PreparedChain
from prefilter.errors import InputError
from prefilter.inputs.parsed import round_coordinates
from prefilter.inputs.reading import AtomReader, Entry, Origin, check_entry
from prefilter.storage.tsv import escape_control_characters

OBJECT_PATH = "a Chain object"
"""Stands for the path in the origin of a chain that no file holds."""


def make_object_entry(item: Chain | PreparedChain) -> Entry:
    """Validate a chain, and give it the array types and precision of one that is read from a file.

    A chain that was read from a source keeps that origin, and so its atoms, unless its residues were changed.

    Raises:
        InputError: The chain's fields are inconsistent, or it cannot be aligned.
    """
    chain = item.chain if isinstance(item, PreparedChain) else item
    if not isinstance(chain.id, str) or not chain.id:
        raise InputError(OBJECT_PATH, f"id must be a non-empty string; got {chain.id!r}")
    try:
        chain = _normalize_fields(chain)
    except (ValueError, TypeError) as error:
        raise InputError(chain.id, error) from None
    reader = chain.atoms
    if isinstance(reader, AtomReader) and reader.sequence == chain.sequence and np.array_equal(reader.ca, chain.ca):
        return check_entry(Entry(chain, reader.origin))
    checksum = zlib.crc32(chain.sequence.encode() + chain.ca.tobytes() + chain.numbers.tobytes())
    return check_entry(Entry(chain, Origin(OBJECT_PATH, 0, None, "", checksum, has_atoms=False)))


def _normalize_fields(chain: Chain) -> Chain:
    if not re.fullmatch("[A-Za-z]*", chain.sequence):
        raise ValueError("sequence must consist of one-letter codes")
    length = len(chain.sequence)
    shapes = {"ca": np.shape(chain.ca), "numbers": np.shape(chain.numbers), "insertions": (len(chain.insertions),)}
    if chain.plddt is not None:
        shapes["plddt"] = np.shape(chain.plddt)
    for name, shape in shapes.items():
        expected_shape = (length, 3) if name == "ca" else (length,)
        if shape != expected_shape:
            raise ValueError(f"{name} has the shape {shape}; a sequence of {length} residues needs {expected_shape}")
    plddt = None if chain.plddt is None else np.rint(chain.plddt)
    if plddt is not None and not ((plddt >= 0) & (plddt <= 100)).all():
        raise ValueError("plddt must lie between 0 and 100")
    return replace(
        chain,
        id=escape_control_characters(chain.id),
        sequence=chain.sequence.upper(),
        ca=round_coordinates(np.ascontiguousarray(chain.ca, np.float64)),
        numbers=np.array(chain.numbers, np.int32),
        plddt=None if plddt is None else plddt.astype(np.uint8),
    )
