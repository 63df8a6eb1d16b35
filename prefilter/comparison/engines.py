"""The hits of two searches with different engines, side by side."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from prefilter.results.run import HITS_FILE, Run, read_summary
from prefilter.storage import parquet

BOTH = "both"


def match_engine_hits(runs: Collection[Run], target_ids: Collection[str] | None) -> pd.DataFrame:
    """Return each pair that either of two `runs` lists, less copies of the query, with the highest Z first.

    Args:
        runs: Two searches of the same queries.
        target_ids: The targets that both searched, or None for all.

    Returns:
        The columns `query`, `target`, `z_ENGINE` for each engine, and `listed_by`: an engine's name or `both`.
    """
    z_by_engine = {}
    identical_pairs = []
    for run in runs:
        hits = parquet.read_table(run.folder / HITS_FILE, ["query", "target", "z", "identical"]).to_pandas()
        hits = (hits if target_ids is None else hits[hits["target"].isin(target_ids)]).set_index(["query", "target"])
        z_by_engine[read_summary(run).settings.engine] = hits["z"]
        identical_pairs += hits.index[hits["identical"]].tolist()
    z = pd.concat(z_by_engine, axis=1).sort_index()
    z = z[~z.index.isin(identical_pairs)]
    z = z.loc[z.max(axis=1).sort_values(ascending=False, kind="stable").index]
    first_engine, second_engine = z.columns
    listed_by = np.select([z[second_engine].isna(), z[first_engine].isna()], [first_engine, second_engine], BOTH)
    return z.add_prefix("z_").assign(listed_by=listed_by).reset_index()


def summarize_engine_hits(hits: pd.DataFrame, target_z: float) -> dict[str, Any]:
    """Return `engines` of compare.json from the result of `match_engine_hits`. A strong hit has `target_z` or more."""
    z = hits.filter(regex="^z_")
    differences = z.diff(axis=1).iloc[:, 1].dropna().abs()
    is_strong = z.max(axis=1) >= target_z
    masks = {name: hits["listed_by"] == name for name in (BOTH, *z.columns.str.removeprefix("z_"))}
    return {
        "listed_by": {name: int(mask.sum()) for name, mask in masks.items()},
        "strong_listed_by": {name: int((mask & is_strong).sum()) for name, mask in masks.items()},
        "median_z_difference": float(differences.median()) if len(differences) else None,
        "max_z_difference": float(differences.max()) if len(differences) else None,
    }
