"""Read sources into named chains, with a reason for each file or chain that is skipped."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dali_wrappers import MAX_COORDINATE, MAX_RESIDUES, MIN_RESIDUES, Chain
from prefilter.errors import InputError
from prefilter.inputs import plddt, ranges
from prefilter.inputs.parsed import MoleculeInfo, ParsedChain, ParsedFile, round_coordinates
from prefilter.inputs.source import Container, Source
from prefilter.storage.tsv import escape_control_characters

log = logging.getLogger(__name__)

MEDIAN_CA_DISTANCE_RANGE = (2.5, 5.0)
"""The accepted range, in Å, of the median distance between consecutive C-alpha atoms."""

_ROUNDING_TOLERANCE = 0.002  # Å: the difference between one coordinate as two formats round it.


class Origin(NamedTuple):
    """Where a chain was read from, so that all its atoms can be read again. Shards store these fields.

    `path`, `offset`, `size`, `container`, `member` and `extra` are those of its `Source`.
    """

    path: str
    offset: int
    size: int | None
    chain: str
    """The chain's name within the file."""
    checksum: int
    """The CRC-32 of the source's decompressed bytes."""
    container: Container = "file"
    member: str = ""
    extra: tuple[int, ...] = ()
    has_atoms: bool = True
    residue_runs: tuple[int, ...] = ()
    """The zero-based start and stop of each run of selected residues. Empty for a whole chain."""
    min_plddt: float = 0
    """The threshold that was applied; 0 for a chain without pLDDT."""

    def read_atoms(self, sequence: str, ca: NDArray[np.float32], index_directory: str | None = None) -> str:
        """Read the chain's heavy atoms again, as PDB text.

        Args:
            sequence: The chain's sequence.
            ca: The chain's C-alpha coordinates in Å, shape (residues, 3), which identify its residues in the source.
            index_directory: The directory with the seek indexes of gzipped archives, if any.

        Raises:
            InputError: The source is missing or has changed.
        """
        from prefilter.inputs import format_dispatch

        source = Source(
            self.path,
            f"byte {self.offset}",
            offset=self.offset,
            size=self.size,
            container=self.container,
            member=self.member,
            extra=self.extra,
        )
        data, checksum = format_dispatch.read_content(source, index_directory)
        if checksum != self.checksum:
            raise InputError(self.path, "has changed since it was imported; run createdb again")
        return format_dispatch.extract_atoms(data, source, self.chain, sequence, ca)

    @property
    def residue_indices(self) -> NDArray[np.intp] | None:
        """The zero-based indices of the selected residues, or None for a whole chain."""
        if not self.residue_runs:
            return None
        return np.concatenate(list(map(np.arange, self.residue_runs[::2], self.residue_runs[1::2])))


@dataclass(frozen=True, eq=False, slots=True)
class AtomReader:
    """The `atoms` of a chain that was read from a source. The fields are the arguments of `Origin.read_atoms`."""

    origin: Origin
    sequence: str
    ca: NDArray[np.float32]
    index_directory: str | None = None

    def __call__(self) -> str:
        return self.origin.read_atoms(self.sequence, self.ca, self.index_directory)


class Entry(NamedTuple):
    """A chain and where it was read from."""

    chain: Chain
    origin: Origin


class Skipped(NamedTuple):
    """A file or chain that was not read, with its location and the reason."""

    id: str
    source: str
    cause: str


def read_source(source: Source) -> list[Entry]:
    """Read the protein chains of `source`, whatever their length.

    Raises:
        InputError: The source has no protein chain, or one of its chains cannot be read.
    """
    entries, skipped = _read_single_format(source, None)
    if skipped:
        raise InputError(source, skipped[0].cause)
    return entries


def read_chains(source: Source, index_directory: str | None = None) -> tuple[list[Entry], list[Skipped]]:
    """Read the protein chains of a source, whatever their length, and of its alternate format if that differs.

    Args:
        source: The file, archive member or database record.
        index_directory: The directory with the seek indexes of gzipped archives, if any.

    Returns:
        The chains, and what could not be read.
    """
    entries, skipped = _read_single_format(source, index_directory)
    alternate = source.alternate_format_source
    if alternate is None:
        return entries, skipped
    alternate_entries, alternate_skipped = _read_single_format(alternate, index_directory)
    if not entries or not alternate_entries:
        return entries + alternate_entries, skipped + alternate_skipped
    if len(entries) == len(alternate_entries) and all(map(_is_same_chain, entries, alternate_entries)):
        duplicate = Skipped(alternate.name, str(alternate), f"is the same structure as {source.file_name}")
        return entries, [*skipped, duplicate]
    renamed = _rename_to_file_name(entries, source) + _rename_to_file_name(alternate_entries, alternate)
    return renamed, skipped + alternate_skipped


def read_searchable_chains(
    sources: Iterable[Source], index_directory: str | None = None
) -> tuple[list[Entry], list[Skipped]]:
    """Like `read_chains` for several sources, but also skip the chains that cannot be aligned."""
    entries = []
    skipped = []
    for source in sources:
        source_entries, unreadable = read_chains(source, index_directory)
        for entry in source_entries:
            error_message = _find_chain_error(entry)
            if error_message:
                skipped.append(Skipped(entry.chain.id, str(source), error_message))
            else:
                entries.append(entry)
        skipped += unreadable
    return entries, skipped


def is_same_structure(first: Chain, second: Chain) -> bool:
    """Return whether two chains have the same sequence and C-alpha coordinates."""
    return first.sequence == second.sequence and np.array_equal(first.ca, second.ca)


def select_residue_ranges(entry: Entry, range_list: str) -> Entry:
    """Reduce `entry` to the residues in `range_list`, such as `20-180`, in the author's numbering.

    Raises:
        InputError: A range is empty, or the selected residues cannot be aligned.
    """
    try:
        indices = np.flatnonzero(ranges.compute_range_mask(_to_parsed_chain(entry.chain), range_list))
    except ValueError as error:
        raise InputError(f"{entry.chain.id}:{range_list}", error) from None
    return _select_residues(entry, indices, range_list)


def select_residue_runs(entry: Entry, runs: Sequence[tuple[int, int]]) -> Entry:
    """Reduce `entry` to `runs`, each a zero-based start and stop. Its id gains their ranges, such as `:20-180`.

    Raises:
        InputError: The selected residues cannot be aligned.
    """
    indices = np.concatenate([np.arange(start, stop) for start, stop in runs])
    return _select_residues(entry, indices, ranges.format_range_list(entry.chain, runs))


def check_entry(entry: Entry) -> Entry:
    """Return `entry`, or raise `InputError` if its chain must not reach the aligner."""
    error_message = _find_chain_error(entry)
    if error_message:
        raise InputError(entry.chain.id, error_message)
    return entry


def _select_residues(entry: Entry, indices: NDArray[np.intp], range_list: str) -> Entry:
    chain, origin = entry
    previous_indices = origin.residue_indices
    source_indices = indices if previous_indices is None else previous_indices[indices]
    origin = origin._replace(residue_runs=_encode_runs(np.bincount(source_indices) > 0))
    parsed = _to_parsed_chain(chain).select_residues(indices)
    return check_entry(_make_entry(f"{chain.id}:{range_list}", parsed, "", origin))


def _to_parsed_chain(chain: Chain) -> ParsedChain:
    confidence = None if chain.plddt is None else chain.plddt.astype(float)
    info = MoleculeInfo(chain.description, chain.organism, chain.taxon_id)
    return ParsedChain(chain.sequence, chain.ca.astype(float), chain.numbers, chain.insertions, confidence, info=info)


def warn_untrimmed(untrimmed_count: int, total_count: int, plural_noun: str) -> None:
    """Warn, unless `untrimmed_count` is 0, that `--min-plddt` did not apply to that many chains."""
    if untrimmed_count:
        message = "--min-plddt leaves %s of %s %s whole: their files do not declare pLDDT values"
        log.warning(message, f"{untrimmed_count:,}", f"{total_count:,}", plural_noun)


def _read_single_format(source: Source, index_directory: str | None) -> tuple[list[Entry], list[Skipped]]:
    from prefilter.inputs import format_dispatch  # It imports gemmi, which reading a database does not need.

    try:
        data, checksum = format_dispatch.read_content(source, index_directory)
        parsed_file = format_dispatch.parse_source(data, source)
        if source.chain is None and source.residues in parsed_file.chains:
            source = source._replace(chain=source.residues, residues=None)  # An assembly has chains such as `1-2`.
        chain_names = _select_chain_names(source, parsed_file)
    except ValueError as error:
        reason = error.cause if isinstance(error, InputError) else " ".join(str(error).split())
        return [], [Skipped(source.name, str(source), reason)]
    file_origin = Origin(
        source.path,
        source.offset,
        source.size,
        chain="",
        checksum=checksum,
        container=source.container,
        member="" if source.is_record else source.member,
        extra=source.extra,
        has_atoms=parsed_file.has_atoms,
    )
    entries = []
    skipped = []
    for name in chain_names:
        id_parts = source.name, name if len(parsed_file.chains) > 1 else None, source.residues
        chain_id = escape_control_characters(":".join(part for part in id_parts if part is not None))
        try:
            chain, origin = _trim_chain(parsed_file.chains[name], source, file_origin._replace(chain=name))
        except ValueError as error:
            skipped.append(Skipped(chain_id, str(source), str(error)))
        else:
            entries.append(_make_entry(chain_id, chain, parsed_file.title, origin))
    return entries, skipped


def _select_chain_names(source: Source, parsed_file: ParsedFile) -> list[str]:
    names = list(parsed_file.chains)
    if source.chain is not None and source.chain not in names:
        raise ValueError(f"no such protein chain; the file has {', '.join(map(repr, names))}")
    if source.chain is None and source.residues and len(names) > 1:
        raise ValueError(
            f"has the chains {', '.join(map(repr, names))}; choose one, as in FILE:CHAIN:{source.residues}"
        )
    return names if source.chain is None else [source.chain]


def _trim_chain(chain: ParsedChain, source: Source, origin: Origin) -> tuple[ParsedChain, Origin]:
    """Apply the source's ranges and pLDDT threshold. Raises `ValueError` if the chain is invalid or nothing is left."""
    if chain.error_message:
        raise ValueError(chain.error_message)
    keep_mask = None if source.residues is None else ranges.compute_range_mask(chain, source.residues)
    confidence = None if chain.b_factors is None else plddt.normalize_plddt(chain.b_factors)
    chain = chain._replace(b_factors=confidence)
    if confidence is not None and source.min_plddt:
        confident_mask = confidence >= source.min_plddt
        keep_mask = confident_mask if keep_mask is None else keep_mask & confident_mask
        origin = origin._replace(min_plddt=source.min_plddt)
        if not keep_mask.any():
            raise ValueError(f"has no residues with a pLDDT of {source.min_plddt:g} or more")
    if keep_mask is None or keep_mask.all():
        return chain, origin
    return chain.select_residues(np.flatnonzero(keep_mask)), origin._replace(residue_runs=_encode_runs(keep_mask))


def _encode_runs(keep_mask: NDArray[np.bool_]) -> tuple[int, ...]:
    return tuple(np.flatnonzero(np.diff(keep_mask, prepend=False, append=False)).tolist())


def _make_entry(chain_id: str, parsed: ParsedChain, title: str, origin: Origin) -> Entry:
    """The B-factors of `parsed`, if any, are pLDDT from 0 to 100. `title` describes a molecule without a name."""
    ca = round_coordinates(parsed.ca)
    chain = Chain(
        chain_id,
        parsed.sequence,
        ca,
        parsed.numbers,
        parsed.insertions,
        description=parsed.info.name or title,
        atoms=AtomReader(origin, parsed.sequence, ca) if origin.has_atoms else None,
        plddt=None if parsed.b_factors is None else np.rint(parsed.b_factors).astype(np.uint8),
        organism=parsed.info.organism,
        taxon_id=parsed.info.taxon_id,
    )
    return Entry(chain, origin)


def _is_same_chain(first: Entry, second: Entry) -> bool:
    if first.chain.sequence != second.chain.sequence:
        return False
    return np.allclose(first.chain.ca, second.chain.ca, rtol=0, atol=_ROUNDING_TOLERANCE)


def _rename_to_file_name(entries: list[Entry], source: Source) -> list[Entry]:
    old_prefix = escape_control_characters(source.name)
    new_prefix = escape_control_characters(source.name.rpartition("/")[0] + "/" + source.file_name).lstrip("/")
    return [
        Entry(replace(chain, id=new_prefix + chain.id.removeprefix(old_prefix)), origin) for chain, origin in entries
    ]


def _find_chain_error(entry: Entry) -> str | None:
    """Return why the chain must not reach the aligner, or None."""
    chain = entry.chain
    if not MIN_RESIDUES <= len(chain) <= MAX_RESIDUES:
        qualifier = f" with a pLDDT of {entry.origin.min_plddt:g} or more" if entry.origin.min_plddt else ""
        return f"has {len(chain):,} residues{qualifier}; DALI takes {MIN_RESIDUES} to {MAX_RESIDUES:,}"
    if not (np.abs(chain.ca) <= MAX_COORDINATE).all():
        return f"has coordinates that are not numbers or are beyond {MAX_COORDINATE:,} Å"
    squared_distances = np.sort(np.square(chain.ca[1:] - chain.ca[:-1]).sum(axis=1))
    median_distance = squared_distances[len(squared_distances) // 2] ** 0.5
    if not MEDIAN_CA_DISTANCE_RANGE[0] <= median_distance <= MEDIAN_CA_DISTANCE_RANGE[1]:
        return f"its consecutive C-alpha atoms are {median_distance:.2f} Å apart, where a protein's are 3.8"
    return None
