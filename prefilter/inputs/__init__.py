"""Input readers: `find_sources` lists the structures among the inputs, and `read_chains` parses one of them."""

from prefilter.inputs.discovery import Inputs, locate_inputs, to_path_list
from prefilter.inputs.query_sets import Queries, read_queries
from prefilter.inputs.reading import (
    Entry,
    Origin,
    Skipped,
    read_chains,
    read_searchable_chains,
    read_source,
)
from prefilter.inputs.source import Source
from prefilter.inputs.source_index import SourceIndex, find_sources

__all__ = [
    "Entry",
    "Inputs",
    "Origin",
    "Queries",
    "Skipped",
    "Source",
    "SourceIndex",
    "find_sources",
    "locate_inputs",
    "read_chains",
    "read_queries",
    "read_searchable_chains",
    "read_source",
    "to_path_list",
]
