"""`export`: write the hits of a finished search in the formats of other tools."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from math import inf
from pathlib import Path

import pyarrow.compute as pc

from prefilter.errors import InputError
from prefilter.outputs.dali_text import SECTIONS, write_dali
from prefilter.outputs.names import DaliCodes, assign_file_stems
from prefilter.outputs.query_hits import QueryHits
from prefilter.outputs.sequences import write_m8, write_stacked_alignment
from prefilter.outputs.structure_files import STRUCTURE_FORMATS, write_structure_directories
from prefilter.outputs.targets import load_targets, open_run_database
from prefilter.progress import Progress, track_progress
from prefilter.results.run import EXPORT_DIRECTORY, Run, read_query_chains
from prefilter.storage import tsv
from prefilter.storage.files import StrPath, open_text_atomically
from prefilter.storage.output_directory import lock_output_directory
from prefilter.storage.user_paths import expand_path_arguments

FORMATS = ("dali", "m8", "fasta", "a3m", *STRUCTURE_FORMATS)

DEFAULT_STRUCTURE_COUNT = 20
MAX_HITS_IN_MEMORY = 20_000
"""Queries with about this many hits in total share one pass over the database."""


@expand_path_arguments
def export(
    run: StrPath,
    formats: str | Sequence[str],
    out: StrPath | None = None,
    *,
    queries: Sequence[str] | None = None,
    top: int | None = None,
    min_z: float = -inf,
    regions: bool = False,
    db: StrPath | None = None,
    progress: Progress | None = None,
) -> Path:
    """Write the hits of a run in the formats of other tools, and return the output directory.

    Args:
        run: A `Run`, or the output directory of a finished search.
        formats: Any of `dali`, `m8`, `fasta`, `a3m`, `pdb`, `cif`, `pymol` and `chimerax`, as a list or with commas.
        out: The output directory. By default `export` in the run directory.
        queries: The ids of the queries to export. By default all.
        top: The maximum number of hits for each query. By default 20 as structures, and all as text.
        min_z: The lowest Z to export.
        regions: Whether to cut the structure of each hit to the region that matches the query.
        db: The run's database, if it was moved.
        progress: Called with each stage's name, completed count and total.

    Raises:
        InputError: If an argument is invalid, or a target has changed since the search.
    """
    opened_run = Run.open(run)
    format_names = _parse_formats(formats)
    query_ids = opened_run.named([queries] if isinstance(queries, str) else queries)
    if top is not None and top < 1:
        raise InputError(f"--top {top}", "must be 1 or more")
    structure_formats = format_names.intersection(STRUCTURE_FORMATS)
    structure_count = top or DEFAULT_STRUCTURE_COUNT
    batches = _read_batches(opened_run, query_ids, structure_count if format_names == structure_formats else top, min_z)
    if structure_formats or "dali" in format_names:
        database = open_run_database(opened_run, db)
        batches = (load_targets(batch, database, progress) for batch in batches)
    all_query_ids = opened_run.named(None)
    stems = dict(zip(all_query_ids, assign_file_stems(all_query_ids), strict=True))
    codes = DaliCodes()
    with (
        lock_output_directory(out or opened_run.folder / EXPORT_DIRECTORY, "export") as output_directory,
        ExitStack() as stack,
    ):
        m8_file = (
            stack.enter_context(open_text_atomically(output_directory / "hits.m8")) if "m8" in format_names else None
        )

        def write_batch(batch: Sequence[QueryHits]) -> Iterator[object]:
            """Write the files of each query of `batch`, and yield once for each."""
            results = {output_directory / stems[result.query.chain.id]: result for result in batch}
            for base_path, result in results.items():
                if m8_file:
                    write_m8(m8_file, result)
                for name in format_names & {"fasta", "a3m"}:
                    with open_text_atomically(base_path.with_suffix(f".{name}")) as file:
                        write_stacked_alignment(file, result, keep_insertions=name == "a3m")
                if "dali" in format_names:
                    _write_dali_files(result, base_path, codes, opened_run.folder.name)
                if not structure_formats:
                    yield None
            if structure_formats:
                best_results = {path: result.take_best(structure_count) for path, result in results.items()}
                yield from write_structure_directories(best_results, structure_formats, regions=regions)

        for _ in track_progress(chain.from_iterable(map(write_batch, batches)), "export", len(query_ids), progress):
            pass
    return output_directory


def _parse_formats(formats: str | Sequence[str]) -> set[str]:
    names = (formats if isinstance(formats, str) else ",".join(formats)).lower().replace(",", " ").split()
    for name in names or [""]:
        if name not in FORMATS:
            raise InputError(f"--format {name}", f"must be one of {', '.join(FORMATS)}")
    return set(names)


def _read_batches(run: Run, query_ids: list[str], top: int | None, min_z: float) -> Iterator[Sequence[QueryHits]]:
    """Yield the queries with their hits, in batches of about `MAX_HITS_IN_MEMORY` hits."""
    chains = read_query_chains(run, query_ids)
    batch = []
    hit_count = 0
    # In a run that is ranked by probability, the hits with `min_z` or more need not be the first rows.
    tables = run.per_query(query_ids, top=top if min_z == -inf else None)
    for query_id, table in zip(query_ids, tables, strict=True):
        hits = table.filter((pc.field("z") >= min_z) & (pc.field("lali") > 0))[:top].to_pylist()
        batch.append(QueryHits(chains[query_id], hits, []))
        hit_count += len(hits)
        if query_id == query_ids[-1] or hit_count > MAX_HITS_IN_MEMORY:
            yield batch
            batch = []
            hit_count = 0


def _write_dali_files(result: QueryHits, base_path: Path, codes: DaliCodes, title: str) -> None:
    with open_text_atomically(base_path.with_suffix(".txt")) as file:
        write_dali(file, result, codes.__getitem__, title, SECTIONS)
    chain_ids = dict.fromkeys([result.query.chain.id, *(hit["target"] for hit in result.hits)])
    with open_text_atomically(base_path.with_suffix(".ids.tsv")) as file:
        tsv.write_rows(file, [("code", "id"), *((codes[chain_id], chain_id) for chain_id in chain_ids)])
