"""Substitutes for ids, where a file system or a format cannot hold arbitrary text."""

import re
from collections.abc import Iterable, Iterator
from itertools import count

import numpy as np

MAX_STEM_LENGTH = 100

_DALI_ID = re.compile(r"([A-Za-z0-9]{4})(?:[:_-]?([A-Za-z0-9]))?")
_CODES_PER_CHAIN = 36**4


def assign_file_stems(ids: Iterable[str], *, keep_hyphens: bool = False) -> Iterator[str]:
    """Yield for each of `ids` a name of ASCII letters, digits and underscores, distinct even if case is ignored.

    `keep_hyphens` also allows hyphens after the first character, which the names of a viewer's objects cannot have.
    """
    used_stems = set()
    unsafe_pattern = r"^-|[^\w-]+" if keep_hyphens else r"\W+"
    for chain_id in ids:
        base_stem = re.sub(unsafe_pattern, "_", chain_id, flags=re.ASCII)[:MAX_STEM_LENGTH]
        stem = base_stem
        suffixes = count(2)
        while stem.lower() in used_stems:
            stem = f"{base_stem}_{next(suffixes)}"
        used_stems.add(stem.lower())
        yield stem


class DaliCodes(dict[str, str]):
    """Maps each id to a distinct DaliLite code of four characters and a chain, assigned on first lookup.

    An id of that form, such as `1abc:A`, keeps its characters. Any other gets a serial number in base 36.
    """

    def __init__(self) -> None:
        self._used_codes: set[str] = set()
        self._serial_numbers = count(1)

    def __missing__(self, chain_id: str) -> str:
        match = _DALI_ID.fullmatch(chain_id)
        code = match[1] + (match[2] or "A") if match else None
        while code is None or code in self._used_codes:
            chain_index, number = divmod(next(self._serial_numbers), _CODES_PER_CHAIN)
            code = np.base_repr(number, 36).lower().zfill(4) + chr(ord("A") + chain_index)
        self._used_codes.add(code)
        self[chain_id] = code
        return code
