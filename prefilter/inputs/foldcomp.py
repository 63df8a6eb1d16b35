"""Foldcomp records.

The library decompresses a truncated record without an error, and a damaged record can abort the process, so each
record is validated first.
"""

import ctypes
import struct
import sys
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import NamedTuple

import numpy as np

from prefilter.inputs.parsed import ParsedChain

MAGIC = b"FCMP"

_HEADER = struct.Struct("<4xHHhHBc2xIc3xI48x")
HEADER_BYTES = _HEADER.size
_FIRST_NUMBER_OFFSET = 8  # The serial number of the first atom follows it.
_CHAIN_ID_OFFSET = 13
_FIRST_LETTER_OFFSET = 20

# After the header: each anchor's index, the title, each anchor's atoms, OXT, the residues, the angles, the B-factors.
_ANCHOR_INDEX_BYTES = 4
_ANCHOR_BYTES = 36
_OXT_BYTES = 13
_RESIDUE_BYTES = 8
_B_FACTOR_RANGE_BYTES = 8

# Keyed by the code in a residue's first five bits.
_LETTER_BY_CODE = dict(enumerate(b"ARNDCQEGHILKMFPSTWYV")) | {23: ord("X")}
_ANGLE_COUNT_BY_CODE = dict(enumerate([2, 8, 5, 5, 3, 6, 6, 1, 7, 5, 5, 6, 5, 8, 4, 3, 4, 11, 9, 4])) | {23: 0}
_GLYCINE_CODE = 7

# Translation tables for a residue's first byte. Only proline changes the backbone that the library builds.
_TO_LETTER = bytes(_LETTER_BY_CODE.get(byte >> 3, 0) for byte in range(256))
_TO_GLYCINE = bytes(byte if _TO_LETTER[byte] in b"PX" else _GLYCINE_CODE << 3 | byte & 7 for byte in range(256))

# The library writes each atom as one PDB line of 80 columns.
_ATOM_LINE = np.dtype(
    {
        "names": ["record", "name", "xyz", "b_factor", "end"],
        "formats": ["<u4", "<u4", ("S8", 3), "S6", "u1"],
        "offsets": [0, 12, 30, 60, 80],
    }
)
_ATOM_RECORD = int.from_bytes(b"ATOM", "little")  # Integers compare faster than strings.
_CA_NAME = int.from_bytes(b" CA ", "little")
_NEWLINE = ord("\n")


class RecordHeader(NamedTuple):
    """The fields of a record's header that are used. Residues are numbered consecutively from `first_number`."""

    residue_count: int
    atom_count: int
    first_number: int
    first_atom_serial: int
    anchor_count: int
    chain_id: bytes
    angle_count: int
    first_letter: bytes
    title_length: int

    @property
    def chain_name(self) -> str:
        """The chain id; empty if it is blank."""
        return self.chain_id.decode("latin-1").strip(" \0")

    @property
    def title_offset(self) -> int:
        """The offset of the title, which the anchors' coordinates follow."""
        return HEADER_BYTES + self.anchor_count * _ANCHOR_INDEX_BYTES

    @property
    def residue_bytes(self) -> slice:
        """The slice of the record that selects the first byte of each residue."""
        start = self.title_offset + self.title_length + self.anchor_count * _ANCHOR_BYTES + _OXT_BYTES
        return slice(start, start + self.residue_count * _RESIDUE_BYTES, _RESIDUE_BYTES)


def parse_header(record: bytes) -> RecordHeader | None:
    """Return the header at the start of `record`, or None if there is none."""
    if not record.startswith(MAGIC) or len(record) < HEADER_BYTES:
        return None
    return RecordHeader(*_HEADER.unpack_from(record))


def parse_backbone(records: Sequence[bytes]) -> tuple[str, ParsedChain, bytes]:
    """Parse C-alpha atoms without building side chains or calling gemmi.

    Args:
        records: The pieces of one chain, in order.

    Returns:
        The chain's name, the chain, and the PDB header of the first piece.

    Raises:
        ValueError: A record is damaged.
    """
    headers = [_validate_record(record) for record in records]
    pieces, pdb_headers = zip(*map(_parse_piece, records, headers), strict=True)
    chain = pieces[0]
    if len(pieces) > 1:
        sequence = "".join(piece.sequence for piece in pieces)
        chain = ParsedChain(
            sequence,
            ca=np.concatenate([piece.ca for piece in pieces]),
            numbers=np.concatenate([piece.numbers for piece in pieces]),
            insertions=" " * len(sequence),
            b_factors=np.concatenate([piece.b_factors for piece in pieces]),
        )
    return headers[0].chain_name, chain, pdb_headers[0]


def decompress_record(record: bytes) -> bytes:
    """Return a record as PDB text, as chain A, numbered from 1: the library cannot write negative numbers.

    Raises:
        ValueError: The record is damaged.
    """
    return _decompress_validated(bytearray(record), _validate_record(record))


def _parse_piece(record: bytes, header: RecordHeader) -> tuple[ParsedChain, bytes]:
    residue_bytes = header.residue_bytes
    backbone = bytearray(record)
    backbone[residue_bytes] = record[residue_bytes].translate(_TO_GLYCINE)
    backbone[_FIRST_LETTER_OFFSET] = _TO_LETTER[backbone[residue_bytes.start]]
    text = _decompress_validated(backbone, header)
    start = text.find(b"\nATOM      1 ") + 1
    line_count = max(text.rfind(b"\nTER") + 1 - start, 0) // _ATOM_LINE.itemsize
    atoms = np.frombuffer(text, _ATOM_LINE, line_count, start)
    ca_atoms = atoms.compress(atoms["name"] == _CA_NAME)
    sequence = record[residue_bytes].translate(_TO_LETTER).decode()
    try:
        if len(ca_atoms) != len(sequence) or not ((atoms["record"] == _ATOM_RECORD) & (atoms["end"] == _NEWLINE)).all():
            raise ValueError
        ca = ca_atoms["xyz"].astype(float)
        b_factors = ca_atoms["b_factor"].astype(np.float32).astype(float)  # gemmi keeps single precision
    except ValueError:
        raise ValueError("the Foldcomp record decompresses to values that do not fit the PDB columns") from None
    numbers = np.arange(header.first_number, header.first_number + len(sequence), dtype=np.int32)
    return ParsedChain(sequence, ca, numbers, " " * len(sequence), b_factors), text[:start]


def _decompress_validated(record: bytearray, header: RecordHeader) -> bytes:
    import foldcomp

    if header.residue_count == 1:
        return _format_single_residue(bytes(record), header)
    struct.pack_into("<HH", record, _FIRST_NUMBER_OFFSET, 1, 1)
    record[_CHAIN_ID_OFFSET] = ord("A")
    try:
        _, text = foldcomp.decompress(bytes(record))
    except foldcomp.error as error:
        raise ValueError(f"the Foldcomp record is damaged ({error})") from None
    data = text.encode("latin-1")  # The library maps each byte to one character.
    if _has_reference_leak() and sys.getrefcount(text) == sys.getrefcount(data) + 1:
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(text))
    return data


def _format_single_residue(record: bytes, header: RecordHeader) -> bytes:
    """The library crashes on a piece of one residue, so its backbone is taken from the first anchor."""
    import gemmi

    anchor_offset = header.title_offset + header.title_length
    positions = np.frombuffer(record, "<f4", 9, anchor_offset).reshape(3, 3).tolist()
    (b_factor,) = struct.unpack_from("<f", record, header.residue_bytes.stop + header.angle_count)
    residue_name = gemmi.expand_one_letter(chr(record[_FIRST_LETTER_OFFSET]), gemmi.ResidueKind.AA) or "UNK"
    lines = [
        f"ATOM  {serial:5d}  {name:3} {residue_name} A   1    {x:8.3f}{y:8.3f}{z:8.3f}  1.00{b_factor:6.2f}".ljust(80)
        for serial, name, (x, y, z) in zip((1, 2, 3), ("N", "CA", "C"), positions, strict=True)
    ]
    title = record[header.title_offset : anchor_offset]
    return b"TITLE     " + title + "\n".join(["", *lines, "TER\n"]).encode()


@cache
def _has_reference_leak() -> bool:
    """Release 1.0.0 leaks one reference to each returned text, which is 200 MB per 1,000 models.

    In any other release an extra reference may have an owner, and dropping it would free memory that is in use.
    """
    return version("foldcomp") == "1.0.0"


def _validate_record(record: bytes) -> RecordHeader:
    """Check the counts, anchors and codes that the library uses as unchecked indices."""
    header = parse_header(record)
    if header is None:
        raise ValueError("is not a Foldcomp record")
    expected_size = header.residue_bytes.stop + header.angle_count + _B_FACTOR_RANGE_BYTES + header.residue_count
    if len(record) < expected_size:
        raise ValueError(f"the Foldcomp record is truncated: {len(record):,} of {expected_size:,} bytes")
    if MAGIC in record[expected_size:]:
        raise ValueError("holds several Foldcomp records; a database needs its .index and .lookup, and no archive")
    anchors = list(struct.unpack_from(f"<{header.anchor_count}i", record, HEADER_BYTES))
    if len(anchors) < 2 or (anchors[0], anchors[-1]) != (0, header.residue_count - 1) or anchors != sorted(anchors):
        raise ValueError("the Foldcomp record is damaged (its anchors do not run from the first residue to the last)")
    codes = [byte >> 3 for byte in record[header.residue_bytes]]
    if (
        not _LETTER_BY_CODE.keys() >= set(codes)
        or _LETTER_BY_CODE[codes[0]] != ord(header.first_letter)
        or sum(map(_ANGLE_COUNT_BY_CODE.__getitem__, codes)) > header.angle_count
    ):
        raise ValueError("the Foldcomp record is damaged (its residues do not match its header)")
    return header
