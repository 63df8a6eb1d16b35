"""`--sites`: the target's residue at chosen positions of the query."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dali_wrappers import Chain
from prefilter.alignment.hit_table import OPTIONAL_SCHEMA
from prefilter.errors import InputError
from prefilter.results.summary_schema import Site

type SiteList = str | int | Iterable[str | int]

MAX_SITES = 1000

_SITE = re.compile(r"([A-Z]?)(-?[0-9]{1,9})([A-Z]?)")
_GAP = ord("-")


def locate_sites(chain: Chain, sites: SiteList) -> list[Site]:
    """Find `sites` in `chain`. Each is the author's number, with any insertion code and residue type, as in `D59A`.

    Raises:
        InputError: A site is malformed, is not in `chain` exactly once, or has another residue type there.
    """
    text = str(sites) if isinstance(sites, str) or not isinstance(sites, Iterable) else ",".join(map(str, sites))
    words = re.findall(r"[^\s,;]+", text.upper())
    if not 0 < len(words) <= MAX_SITES:
        raise InputError("--sites", f"lists {len(words):,} positions; give 1 to {MAX_SITES:,}, as in 11,59,61")
    return [_locate_site(chain, word) for word in dict.fromkeys(words)]


def _locate_site(chain: Chain, word: str) -> Site:
    match = _SITE.fullmatch(word)
    if not match:
        raise InputError("--sites", f"{word!r} is not a residue number such as 59, 52A or D59")
    letter, number, insertion = match.groups()
    label = f"{int(number)}{insertion}"
    numbered_indices = np.flatnonzero(chain.numbers == int(number)).tolist()
    indices = [index for index in numbered_indices if chain.insertions[index].strip().upper() == insertion]
    if len(indices) > 1:
        raise InputError("--sites", f"{chain.id} has {len(indices)} residues numbered {label}")
    if not indices:
        numbering = f"they are numbered {chain.numbers.min()} to {chain.numbers.max()}"
        raise InputError("--sites", f"{chain.id} has no residue {label}; {numbering}")
    (index,) = indices
    if letter not in ("", chain.sequence[index]):
        raise InputError("--sites", f"residue {label} of {chain.id} is {chain.sequence[index]}, not {letter}")
    return Site(label=label, letter=chain.sequence[index], index=index)


class SiteColumns:
    """A `HitExtension` that adds `site_residues` and `sites_conserved`, given the `sites` of each query by id."""

    fields = (OPTIONAL_SCHEMA.field("site_residues"), OPTIONAL_SCHEMA.field("sites_conserved"))

    def __init__(self, sites: Mapping[str, Sequence[Site]]) -> None:
        self._sites = sites

    def extend_hits(self, query_id: str, hits: pa.Table) -> pa.Table:
        """Return the `hits` of the query `query_id` with the two columns. An unknown residue type is not conserved."""
        sites = self._sites[query_id]
        letters = _find_site_letters(hits, sites)
        is_conserved = (letters == [ord(site.letter) for site in sites]) & (letters != ord("X"))
        hits = hits.append_column(self.fields[0], pa.array(letters.view(f"S{len(sites)}").ravel(), pa.string()))
        return hits.append_column(self.fields[1], pa.array(is_conserved.sum(axis=1), pa.int32()))


def _find_site_letters(hits: pa.Table, sites: Sequence[Site]) -> NDArray[np.uint8]:
    """Return the ASCII code of the target's residue at each site, shape (hits, sites).

    The capitals of all the `target_alignment` rows are the aligned residues of all the blocks, in the same order.
    """
    letters = np.full((len(hits), len(sites)), _GAP, np.uint8)
    if not len(hits):
        return letters
    query_starts, _, lengths = pc.list_flatten(hits["blocks"], recursive=True).to_numpy().reshape(-1, 3).T
    hit_indices = np.repeat(np.arange(len(hits)), pc.list_value_length(hits["blocks"]).to_numpy())
    codes = np.frombuffer("".join(hits["target_alignment"].to_pylist()).encode(), np.uint8)
    aligned_codes = codes[(codes >= ord("A")) & (codes <= ord("Z"))]
    block_offsets = lengths.cumsum() - lengths
    for column, site in enumerate(sites):
        if site.index is not None:
            steps = site.index - query_starts
            mask = (steps >= 0) & (steps < lengths)
            letters[hit_indices[mask], column] = aligned_codes[block_offsets[mask] + steps[mask]]
    return letters
