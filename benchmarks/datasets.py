"""The reference structures that the benchmarks use."""

import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from dali_wrappers import PreparedChain, prepare
from prefilter import inputs
from prefilter.database import Database, read_chains
from prefilter.inputs import Source
from prefilter.inputs.tables import read_table
from prefilter.storage import files, parquet


def find_alphafold_models(data_directory: Path) -> dict[str, list[Source]]:
    """Return the AlphaFold models of the groups `E. coli`, `Eukaryotes` and `Others`."""
    rows = read_table(data_directory / "afdb-mixed" / "entries.tsv", ["id", "eukaryote"]).values()
    eukaryote_ids = {model_id for model_id, flag in rows if flag == "True"}
    mixed_models = list(inputs.find_sources(data_directory / "afdb-mixed" / "afdb_mixed"))
    return {
        "E. coli": list(inputs.find_sources(data_directory / "afdb-ecoli" / "afdb_ecoli")),
        "Eukaryotes": [source for source in mixed_models if source.name in eukaryote_ids],
        "Others": [source for source in mixed_models if source.name not in eukaryote_ids],
    }


def read_scope_labels(data_directory: Path) -> dict[str, str]:
    """Return each SCOPe domain's `class.fold.superfamily.family`, by id."""
    rows = parquet.read_table(data_directory / "scope40.parquet", ["id", "label"]).to_pylist()
    return {row["id"]: row["label"] for row in rows}


def unpack_structures(source_path: Path, cache_directory: Path) -> Path:
    """Return a directory with `ID.pdb` for each structure of a Parquet table or Foldcomp database of the data.

    It is unpacked into `cache_directory` once for each version of `source_path`, by the data's own `unpack.py`.
    """
    pdb_directory = cache_directory / f"{source_path.stem}-{files.compute_checksum(source_path)}"
    if not pdb_directory.exists():
        script_path = next(parent / "unpack.py" for parent in source_path.parents if (parent / "unpack.py").exists())
        partial_directory = pdb_directory.with_suffix(".partial")
        subprocess.run([sys.executable, script_path, source_path, partial_directory], check=True)
        partial_directory.rename(pdb_directory)
    return pdb_directory


def unpack_scope(data_directory: Path, cache_directory: Path) -> Path:
    """Return a directory with `ID.pdb` for each SCOPe domain."""
    return unpack_structures(data_directory / "scope40.parquet", cache_directory)


def load_chains(sources: Iterable[Source]) -> dict[str, PreparedChain]:
    """Read and prepare the chains of `sources` that can be aligned, and return them by id."""
    return {
        entry.chain.id: prepare(entry.chain)
        for source in sources
        for entry in inputs.read_searchable_chains([source])[0]
    }


def read_all_chains(database: Database) -> list[PreparedChain]:
    """Return the entries of `database`, in its order."""
    paths = {database.get_shard_path(shard): range(shard.entry_count) for shard in database.shards}
    return [chain for path, rows in paths.items() for chain in read_chains(path, rows).values()]
