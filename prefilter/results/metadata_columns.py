"""A database's metadata as columns of the hit table."""

import keyword

import pyarrow as pa
import pyarrow.compute as pc

from prefilter.alignment.hit_table import HIT_SCHEMA, OPTIONAL_SCHEMA
from prefilter.database.metadata import Metadata

_CONDITION_WORDS = ("true", "false", "null", "none")


class MetadataColumns:
    """A `HitExtension` that adds the columns of `metadata`."""

    def __init__(self, metadata: Metadata) -> None:
        self._metadata = metadata
        self._source_by_name: dict[str, str] = {}
        for source in metadata.schema.names:
            if source not in metadata.overrides.get(source, ()):
                name = source
                while _is_reserved(name) or name in self._source_by_name:
                    name = f"metadata_{name}"
                self._source_by_name[name] = source
        self.fields = [metadata.schema.field(source).with_name(name) for name, source in self._source_by_name.items()]

    def extend_hits(self, query_id: str, hits: pa.Table) -> pa.Table:
        """Return the `hits` of the query `query_id` with their targets' metadata."""
        rows = self._metadata.get_rows(hits["target"])
        for name, sources in self._metadata.overrides.items():
            values = pc.coalesce(*(rows[source] for source in sources), hits[name])
            hits = hits.set_column(hits.schema.get_field_index(name), name, values)
        for name, source in self._source_by_name.items():
            hits = hits.append_column(name, rows[source])
        return hits


def _is_reserved(name: str) -> bool:
    """Return whether `name` is that of a hit column, or cannot stand for a column in a `filter` condition."""
    is_hit_column = name in HIT_SCHEMA.names or name in OPTIONAL_SCHEMA.names
    return is_hit_column or name[0].isdigit() or keyword.iskeyword(name) or name in _CONDITION_WORDS
