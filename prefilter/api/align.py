"""The `align` command for one pair. It runs in this process, and imports neither Dask nor torch."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import dali_wrappers
from dali_wrappers import Alignment, Failure, PreparedChain
from prefilter.alignment.hit_rows import build_hit_row
from prefilter.errors import InputError
from prefilter.ingest.queries import ChainInput, load_queries
from prefilter.inputs import Entry
from prefilter.option_types import Options
from prefilter.outputs.pair_text import format_pair_lines
from prefilter.settings import Settings
from prefilter.storage.files import StrPath, is_replaceable
from prefilter.storage.user_paths import expand_path_arguments

log = logging.getLogger(__name__)

_HEADERS_BY_SUFFIX = {
    ".pdb": "REMARK  99 Superposed by dali-prefilter align\n",
    ".cif": "# Superposed by dali-prefilter align\n",
}
"""The first line of an output file, by which a later call knows that it may replace the file."""


class AlignedPair(NamedTuple):
    """Two chains and their alignment. Printing it gives the output of the `align` command.

    Attributes:
        query: The first chain, with its secondary structure and units. Its `chain` is a `Chain`.
        target: The second chain, likewise.
        alignment: Their scores, aligned blocks and superposition.
    """

    query: PreparedChain
    target: PreparedChain
    alignment: Alignment

    @property
    def hit(self) -> dict[str, Any]:
        """The pair as a row of the hit table."""
        return build_hit_row(self.query.chain, self.target.chain, self.alignment)

    @property
    def hits(self) -> list[dict[str, Any]]:
        """That row, and one for each further match that `max_alignments` allows."""
        return [build_hit_row(self.query.chain, self.target.chain, item) for item in self._list_alignments()]

    def _list_alignments(self) -> list[Alignment]:
        return [self.alignment, *self.alignment.further]

    def __repr__(self) -> str:
        chains = self.query.chain, self.target.chain
        return "\n\n".join("\n".join(format_pair_lines(*chains, item)) for item in self._list_alignments())


@expand_path_arguments
def align(
    query: ChainInput,
    target: ChainInput,
    out: StrPath | None = None,
    *,
    config: StrPath | None = None,
    **options: Unpack[Options],
) -> AlignedPair:
    """Align two chains, whatever their Z-score.

    Args:
        query: A `Chain`, or an input that contains exactly one, such as `FILE`, `FILE:CHAIN` or `DB:ID`.
        target: The chain that is superposed onto `query`, given in the same way.
        out: A `.pdb` or `.cif` file to write, with the query as chain A and the superposed target as chain B.
            Each further match adds a copy of the target. Only an empty file or an earlier output is replaced.
        config: A TOML profile.
        **options: Settings such as `max_alignments=2` or `circular=True`, which override the profile.

    Raises:
        InputError: An input does not contain exactly one chain, or the engine failed on the pair.
    """
    settings = Settings.load(config, **options)
    entries = [_read_single_entry(query, settings), _read_single_entry(target, settings)]
    if out is not None:
        _check_output_path(Path(out), entries)
    engine = settings.make_engine()
    dali_wrappers.warm_up()
    prepared_query, prepared_target = (dali_wrappers.prepare(entry.chain) for entry in entries)
    (result,) = engine.align([(prepared_query, prepared_target)])
    if isinstance(result, Failure):
        raise InputError(result.chain, result.cause)
    pair = AlignedPair(prepared_query, prepared_target, result)
    if out is not None:
        _write_superposition(pair, Path(out))
    return pair


def _read_single_entry(item: ChainInput, settings: Settings) -> Entry:
    entries, _ = load_queries(item, settings, progress=None)
    if len(entries) > 1:
        ids = ", ".join(entry.chain.id for entry in entries[:4])
        raise InputError(item, f"holds {len(entries):,} chains, such as {ids}; choose one with FILE:CHAIN or DB:ID")
    return entries[0]


def _check_output_path(path: Path, entries: Sequence[Entry]) -> None:
    if path.suffix.lower() not in _HEADERS_BY_SUFFIX:
        raise InputError(path, f"must end in {' or '.join(_HEADERS_BY_SUFFIX)}")
    if path.resolve() in {Path(entry.origin.path).resolve() for entry in entries}:
        raise InputError(path, "is one of the aligned files; give another output file")
    if not is_replaceable(path, _HEADERS_BY_SUFFIX[path.suffix.lower()]):
        raise InputError(path, "exists and is not an earlier output of align; give a new file")


def _write_superposition(pair: AlignedPair, path: Path) -> None:
    from prefilter.outputs.coordinates import Model, write_models

    if not pair.alignment.lali:
        raise InputError(path, "is not written, since no alignment was found")
    query = Model.from_chain("query", pair.query.chain)
    target = Model.from_chain("target", pair.target.chain)
    for warning in filter(None, (query.warning, target.warning)):
        log.warning("%s", warning)
    write_models([query, *map(target.superpose_as_target, pair.hits)], path, _HEADERS_BY_SUFFIX[path.suffix.lower()])
