"""Tables that describe entries: any table with an `id` column, UniProt's TSV, and AlphaFold DB's cluster tables."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from prefilter.errors import InputError
from prefilter.inputs.tables import stream_table
from prefilter.storage.files import StrPath

KEY_COLUMNS = ("id", "entry", "entryid", "memid", "sapid", "repid")
"""In order of preference: ours, UniProt's, and the cluster tables' for a member and for a representative."""

_CLUSTER_COLUMNS = {
    "entryid": "member",
    "memid": "member",
    "sapid": "member",
    "repid": "representative",
    "taxid": "taxon_id",
    "cluflag": "cluster_flag",
    "sapgo": "go_terms",
    "isdark": "is_dark",
    "nmem": "cluster_size",
    "replen": "representative_length",
    "avglen": "cluster_mean_length",
    "repplddt": "representative_plddt",
    "avgplddt": "cluster_mean_plddt",
    "lcataxid": "cluster_taxon_id",
}
"""The cluster tables have no header. Their file names list these words, as in `1-AFDBClusters-entryId_repId_taxId`."""


class MetadataRows(NamedTuple):
    """An open table."""

    path: StrPath
    column_names: list[str]
    """Of the columns other than the key, in lower case with underscores."""
    rows: Iterator[tuple[int, tuple[str, ...]]]
    """The line number and the cells of each row, with the key first."""


def open_metadata_table(path: StrPath) -> MetadataRows:
    """Read the header of the table at `path`, which may be compressed. Its rows are read on demand.

    Raises:
        InputError: The table has no key column, no other column, or two columns of one name.
    """
    file_name_words = re.findall("[a-z]+", Path(path).name.lower())
    default_header = [word for word in file_name_words if word in _CLUSTER_COLUMNS]
    header, rows = stream_table(path, KEY_COLUMNS, default_header if len(default_header) > 1 else [])
    names = [_CLUSTER_COLUMNS.get(name) or _normalize_name(name) for name in header[1:]]
    if not names:
        raise InputError(path, f"has no column besides {header[0]}")
    for name, original_name in zip(names, header[1:], strict=True):
        if names.count(name) > 1:
            raise InputError(path, f"the column {original_name!r} and another would both be named {name}; rename one")
    return MetadataRows(path, names, rows)


def _normalize_name(name: str) -> str:
    """Return a name that a `filter` condition can contain, such as `organism_id` for `organism (id)`."""
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).lower())) or "unnamed"
