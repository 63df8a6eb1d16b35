"""The names of the files in a run directory."""

import os
from pathlib import Path

from prefilter.storage.files import StrPath
from prefilter.storage.output_directory import read_directory_type

RUN_FORMAT = 1
RUN_DIRECTORY_TYPE = "run"
SUMMARY_FILE = "summary.json"
HITS_FILE = "hits.parquet"
QUERIES_FILE = "queries.parquet"


def is_run_directory(path: StrPath) -> bool:
    """Return whether `path` was written by `search`, finished or not, or holds results that a search moved aside."""
    # Unlike `Path.is_file` before Python 3.14, this returns False for a name that is too long.
    has_results = all(os.path.isfile(Path(path, name)) for name in (SUMMARY_FILE, QUERIES_FILE, HITS_FILE))  # noqa: PTH113
    return has_results or read_directory_type(Path(path)) == RUN_DIRECTORY_TYPE
