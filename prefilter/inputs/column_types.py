"""Recognizing the numeric columns of a user's table."""

import logging

import pyarrow as pa
import pyarrow.compute as pc

log = logging.getLogger(__name__)

_INTEGER = r"^(0|-?[1-9]\d{0,17})$"
_FLOAT = r"^-?(((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][-+]?\d{1,3})?|(?i:inf))$"
"""Codes such as `007`, and integers too long for a float, match neither."""

_MISSING = r"(?i)^(n/?a|nan|none|null|-|#n/a|#(div/0|value|num|ref)!)$"
_DOTTED_THOUSANDS = r"^-?[1-9]\d{0,2}(\.\d{3})?$"

_CODE_WORDS = frozenset({"ec", "cath", "scop", "ecod", "code", "version"})
"""In a column whose name has one of these words, `3.10` and `3.1` are different codes."""


def convert_numbers(texts: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    """Return the column `texts` as integers or floats if all its values are such, and otherwise unchanged.

    A message with the column's `name` reports a spelling that may have been meant otherwise.
    """
    values = pc.replace_substring(pc.utf8_normalize(texts, "NFKC"), "\N{MINUS SIGN}", "-")
    values = pc.if_else(pc.match_substring_regex(values, _MISSING), None, values)
    is_integer = pc.match_substring_regex(values, _INTEGER)
    if pc.all(is_integer).as_py():
        return values.cast(pa.int64())
    if _CODE_WORDS.intersection(name.split("_")):
        return texts
    is_float = pc.match_substring_regex(values, _FLOAT)
    if pc.all(is_float).as_py():
        if pc.any(is_integer).as_py() and pc.all(pc.match_substring_regex(values, _DOTTED_THOUSANDS)).as_py():
            example = texts[pc.index(is_integer, False).as_py()].as_py()
            log.warning(
                "In the column %s, %r is read as a decimal fraction; write thousands without a point", name, example
            )
        return values.cast(pa.float64())
    is_like_number = pc.match_substring_regex(values, r"^[-(]?\d[\d ]*([.,]\d+)?[-)]?$")
    if (pc.mean(is_like_number).as_py() or 0) > 0.5:
        example = texts[pc.index(is_float, False).as_py()].as_py()
        log.warning("The column %s is stored as text, because %r is not a plain number such as -1200.5", name, example)
    return texts
