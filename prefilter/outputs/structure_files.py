"""Writing many structure files: single chains, or each query's superposed hits with viewer scripts."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from dali_wrappers import Chain
from prefilter.inputs.regions import find_matched_runs
from prefilter.outputs.coordinates import Model, write_models
from prefilter.outputs.names import assign_file_stems
from prefilter.outputs.query_hits import QueryHits
from prefilter.outputs.viewers import format_chimerax_script, format_pymol_script
from prefilter.processes import map_in_processes
from prefilter.storage.files import open_text_atomically

log = logging.getLogger(__name__)

STRUCTURE_FORMATS = ("pdb", "cif", "pymol", "chimerax")

MIN_STRUCTURES_PER_PROCESS = 60
"""Writing this many takes about as long as starting a process."""

_VIEWER_SCRIPTS = {"pymol": ("view.pml", format_pymol_script), "chimerax": ("view.cxc", format_chimerax_script)}


def write_structure_directories(
    results: Mapping[Path, QueryHits], format_names: Collection[str], *, regions: bool
) -> Iterator[None]:
    """Write each of `results` to its directory, and yield once for each, in order.

    Args:
        results: By output directory, a query with its hits and their targets.
        format_names: Any of `STRUCTURE_FORMATS`.
        regions: Whether to cut each target to its matched region.
    """
    structure_count = sum(1 + len(result.hits) for result in results.values())
    arguments = [(result, directory) for directory, result in results.items()]
    return _run_writers(
        partial(_write_directory, format_names=format_names, regions=regions), arguments, structure_count
    )


def write_chain_files(chains: Mapping[Path, Chain]) -> Iterator[None]:
    """Write each of `chains` to its path at its original coordinates, and yield once for each, in order."""
    return _run_writers(_write_chain, list(chains.items()), len(chains))


def _run_writers(
    write: Callable[..., list[str]], arguments: Sequence[tuple[object, ...]], structure_count: int
) -> Iterator[None]:
    """Call `write` with each of `arguments`, in several processes if the job is large, and log the warnings."""
    process_count = min(len(arguments), structure_count // MIN_STRUCTURES_PER_PROCESS)
    for warnings in map_in_processes(write, arguments, process_count):
        for warning in warnings:
            log.warning("%s", warning)
        yield


def _write_chain(path: Path, chain: Chain) -> list[str]:
    model = Model.from_chain(path.stem, chain)
    write_models([model], path)
    return [model.warning] if model.warning else []


def _write_directory(result: QueryHits, directory: Path, *, format_names: Collection[str], regions: bool) -> list[str]:
    """Write the files of one query, and return the warnings for the calling process to log."""
    models = [Model.from_chain("query", result.query.chain)]
    names = assign_file_stems(f"hit_{hit['target']}" for hit in result.hits)
    for name, hit, target in zip(names, result.hits, result.targets, strict=True):
        model = Model.from_chain(name, target.chain).superpose_as_target(hit)
        if regions:
            model = model._replace(atoms=model.atoms.select_residues(find_matched_runs(hit["blocks"])))
        models.append(model)
    for suffix in {".pdb" if name == "pdb" else ".cif" for name in format_names}:
        for stale_path in directory.glob(f"hit_*{suffix}"):
            stale_path.unlink()
        for model in models:
            write_models([model], directory / f"{model.name}{suffix}")
    for name, (file_name, format_script) in _VIEWER_SCRIPTS.items():
        if name in format_names:
            with open_text_atomically(directory / file_name) as file:
                file.write(format_script(models))
    return [model.warning for model in models if model.warning]
