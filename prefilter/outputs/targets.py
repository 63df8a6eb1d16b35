"""Reading the target structures of a run's hits from its database."""

from collections.abc import Sequence

import numpy as np

from dali_wrappers import PreparedChain
from dali_wrappers.alignment import expand_blocks
from prefilter.database import Database, read_chains_by_id
from prefilter.database.lookup import open_run_database_at
from prefilter.errors import InputError
from prefilter.outputs.query_hits import Hit, QueryHits
from prefilter.progress import Progress, track_progress
from prefilter.results.run import Run, read_summary
from prefilter.storage.files import StrPath

VERIFIED_COLUMNS = ("target", "target_length", "target_alignment", "blocks", "rotation", "translation", "rmsd")
"""The columns that `load_targets` reads."""

RMSD_TOLERANCE = 0.1
"""In Å. The DaliLite engine rounds coordinates to this precision."""


def open_run_database(run: Run, database_directory: StrPath | None) -> Database:
    """Open the database that `run` searched, at `database_directory` if given and otherwise at the recorded path.

    Raises:
        InputError: If there is no readable database there.
    """
    return open_run_database_at(database_directory or run.folder / read_summary(run).database.path)


def load_targets(
    results: Sequence[QueryHits], database: Database, progress: Progress | None, *, verify: bool = True
) -> list[QueryHits]:
    """Return `results` with the target of each hit. Each shard of `database` is read at most once.

    Raises:
        InputError: If a target is missing or, with `verify`, differs from the structure that was aligned.
    """
    missing_ids = {hit["target"] for result in results for hit in result.hits}
    targets: dict[str, PreparedChain] = {}
    for shard in track_progress(database.shards, "read targets", len(database.shards), progress):
        if missing_ids:
            shard_targets = read_chains_by_id(database.get_shard_path(shard), missing_ids)
            targets |= shard_targets
            missing_ids -= shard_targets.keys()
    for query, hits, _ in results:
        for hit in hits:
            if hit["target"] in missing_ids or (verify and not _reproduces_hit(query, targets[hit["target"]], hit)):
                raise InputError(database.folder, f"{hit['target']!r} is gone or has changed since the search")
    return [QueryHits(query, hits, [targets[hit["target"]] for hit in hits]) for query, hits, _ in results]


def _reproduces_hit(query: PreparedChain, target: PreparedChain, hit: Hit) -> bool:
    """Return whether `target` has the length, aligned sequence and RMSD that `hit` records."""
    if len(target.chain) != hit["target_length"]:
        return False
    if not hit["blocks"]:
        return True
    query_indices, target_indices = expand_blocks(np.array(hit["blocks"], np.int32))
    superposed = target.chain.ca[target_indices] @ np.reshape(hit["rotation"], (3, 3)).T + hit["translation"]
    rmsd = np.linalg.norm(superposed - query.chain.ca[query_indices]) / np.sqrt(len(query_indices))
    letters = hit["target_alignment"].replace("-", "").upper()
    return abs(rmsd - hit["rmsd"]) < RMSD_TOLERANCE and target.chain.sequence.startswith(letters, target_indices[0])
