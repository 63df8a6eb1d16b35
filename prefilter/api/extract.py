"""`extract`: write entries of a database as structure files."""

from collections.abc import Sequence
from pathlib import Path

from prefilter.database import Database
from prefilter.database.lookup import read_named_entries
from prefilter.errors import InputError
from prefilter.outputs.coordinates import STRUCTURE_SUFFIXES
from prefilter.outputs.names import assign_file_stems
from prefilter.outputs.structure_files import write_chain_files
from prefilter.progress import Progress, track_progress
from prefilter.storage.files import StrPath
from prefilter.storage.output_directory import EXTRACT_DIRECTORY_TYPE, lock_output_directory
from prefilter.storage.user_paths import expand_path_arguments


@expand_path_arguments
def extract(
    db: StrPath, ids: str | Sequence[str], out: StrPath, *, format: str = "cif", progress: Progress | None = None
) -> dict[str, Path]:
    """Write entries of a database as structure files, and return the path of each by its id.

    Args:
        db: A database from `createdb`, or its path.
        ids: One or more of its ids, each with optional residue ranges, as in `ID:20-180`.
        out: The output directory: new, empty, or written by an earlier `extract`.
        format: `cif` or `pdb`.
        progress: Called with each stage's name, completed count and total.

    Raises:
        InputError: Before any file is written, if `format`, an id or a range is invalid.
    """
    suffix = f".{format.lower()}"
    if suffix not in STRUCTURE_SUFFIXES:
        raise InputError(f"--format {format}", "must be cif or pdb")
    distinct_ids = [ids] if isinstance(ids, str) else list(dict.fromkeys(ids))
    if not distinct_ids:
        raise InputError("ids", "none given")
    chains = [entry.chain for entry in read_named_entries(Database.open(db), distinct_ids)]
    with lock_output_directory(out, EXTRACT_DIRECTORY_TYPE) as output_directory:
        paths = [output_directory / f"{stem}{suffix}" for stem in assign_file_stems(distinct_ids, keep_hyphens=True)]
        for _ in track_progress(
            write_chain_files(dict(zip(paths, chains, strict=True))), "write", len(paths), progress
        ):
            pass
    return dict(zip(distinct_ids, paths, strict=True))
