"""Apply the selectors after an input's path: an entry of an archive or database, a chain, and residue ranges."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from prefilter.errors import InputError
from prefilter.inputs import foldcomp_database, ranges
from prefilter.inputs.source import Source, strip_extensions

type Selection = tuple[str, ...]
"""The selectors that follow the path in one input."""

_NUMBERED_NAME = re.compile(r"(.+)#([1-9]\d{0,8})")


def select_members(
    path: str, members: Iterator[Source], selections: Sequence[Selection]
) -> Iterator[tuple[Selection, Source]]:
    """Yield all members if one selection is empty, then the members that the others name, each with its selection.

    Args:
        path: The archive or database.
        members: Its sources.
        selections: For each input that names `path`, the selectors that followed. The first selector is an entry's
            name, or `NAME#2` for the second entry with that name.

    Raises:
        InputError: There are no members, or a selection matches none.
    """
    names = [selectors[0] for selectors in selections if selectors]
    names += [_split_ordinal(name)[0] for name in names]
    matches: dict[str, list[Source]] = {strip_extensions(name): [] for name in names}
    select_all = () in selections
    is_empty = True
    for source in members:
        is_empty = False
        if select_all:
            yield (), source
        if matches:
            for name in {source.name, strip_extensions(source.member)} & matches.keys():
                matches[name].append(source)
    if is_empty:
        raise InputError(path, "the database has no entries")
    for name, *selectors in filter(None, selections):
        sources = [source for source in _select_entry(matches, name, tuple(selectors)) if source]
        if not sources:
            raise InputError(path, f"has no entry {name!r}")
        yield from (((name, *selectors), source) for source in sources if source.residues or not select_all)


def apply_selectors(source: Source, selectors: tuple[str, ...]) -> Source:
    """Restrict `source` to the chain, the residue ranges, or both, that `selectors` contains.

    Raises:
        InputError: `selectors` contains anything else.
    """
    if selectors and ranges.is_range_list(selectors[-1]):
        source = source._replace(residues=selectors[-1])
        selectors = selectors[:-1]
    if len(selectors) > 1:
        raise InputError(source, f"{':'.join(selectors)!r} is not a chain and a range of residues, such as A:20-180")
    return source._replace(chain=selectors[0]) if selectors else source


def _split_ordinal(name: str) -> tuple[str, int]:
    match = _NUMBERED_NAME.fullmatch(name)
    return (match[1], int(match[2])) if match else (name, 1)


def _select_entry(matches: dict[str, list[Source]], name: str, selectors: tuple[str, ...]) -> Iterator[Source | None]:
    """Yield, for each member path that `name` matches, the occurrence that it denotes."""
    name, ordinal = (name, 1) if matches[strip_extensions(name)] else _split_ordinal(name)
    candidates = matches[strip_extensions(name)]
    exact_matches = [source for source in candidates if name in (source.member, source.file_name)]
    repeats_by_member = defaultdict(list)
    for source in exact_matches or candidates:
        repeats_by_member["" if source.is_record else source.member].append(apply_selectors(source, selectors))
    for repeats in repeats_by_member.values():
        yield _select_occurrence(repeats, ordinal) if ordinal <= len(repeats) else None


def _select_occurrence(repeats: list[Source], ordinal: int) -> Source:
    source = repeats[ordinal - 1]
    if source.container == "foldcomp" and len(repeats) > 1:
        if source.chain is not None and ordinal == 1:
            # Each chain of a file is a record with the file's name.
            headers = enumerate(map(foldcomp_database.read_header, repeats), start=1)
            ordinal = next((number for number, header in headers if header and header.chain_name == source.chain), 1)
        source = list(foldcomp_database.join_pieces(repeats))[ordinal - 1] or repeats[ordinal - 1]
    return source if ordinal == 1 else source._replace(name=f"{source.name}#{ordinal}")
