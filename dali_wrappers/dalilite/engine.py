"""The DaliLite engine: batches pairs, and isolates the failure of one pair from the others."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import dali_wrappers
from dali_wrappers.alignment import NO_ALIGNMENT, Alignment, Failure
from dali_wrappers.chain import Pairs, PreparedChain
from dali_wrappers.dalilite.comparison import MAX_TARGETS, compare_chains
from dali_wrappers.dalilite.importer import ImportedChain, Importer
from dali_wrappers.dalilite.installation import compute_build_checksum, compute_checksum, find_bin_directory
from dali_wrappers.dalilite.workspace import DaliLiteError, DaliLiteTimeoutError, Workspace, open_workspace


class DaliLiteEngine:
    """Aligns with DaliLite v5. Blocks and Z are DaliLite's; score, RMSD and superposition are computed from the blocks.

    DaliLite reports nothing under Z 2, so such a pair has no blocks and a Z of 0.

    Args:
        bin: DaliLite's `bin` directory; by default `DALILITE_BIN`, else the directory of the `dali.pl` on `PATH`.
        two_way: Whether to also align the target to the query, and return the better result.
        timeout: Seconds after which one import or one pair is a `Failure`.
        cache: A directory for imported chains, which processes may share. Without it, they last for one `align` call.

    Raises:
        FileNotFoundError: DaliLite is missing or not built.
        ValueError: `timeout` is out of range.
    """

    name = "dalilite"

    def __init__(
        self, bin: Path | None = None, two_way: bool = False, timeout: float = 1800.0, cache: Path | None = None
    ) -> None:
        if not 0 < timeout <= 1e6:
            raise ValueError(f"timeout must be above 0 and at most 1,000,000 seconds, not {timeout}")
        self.bin = find_bin_directory(bin)
        self.two_way = two_way
        self.timeout = timeout
        self.cache = None if cache is None else Path(cache).expanduser().resolve()
        self._build_checksum = compute_build_checksum(self.bin)

    @property
    def fingerprint(self) -> str:
        """A cache key that covers DaliLite's build, this wrapper's source code and `two_way`."""
        package = Path(__file__).parent
        source_checksum = compute_checksum(sorted([*package.glob("*.py"), *package.parent.glob("*.py")]))
        return f"{self.name}-{'two' if self.two_way else 'one'}-way-{self._build_checksum}-{source_checksum}"

    def align(self, pairs: Pairs) -> Iterator[Alignment | Failure]:
        """Yield the result of each (query, target) of `pairs`, in order. Consecutive pairs of a query share a run."""
        with open_workspace(self.bin, self.timeout) as workspace:
            importer = self._create_importer(workspace)
            for _, group in groupby(pairs, key=lambda pair: pair[0].chain):
                queries, targets = zip(*group, strict=True)
                for start in range(0, len(targets), MAX_TARGETS):
                    yield from self._align_batch(workspace, importer, queries[0], targets[start : start + MAX_TARGETS])

    def preload_chains(self, chains: Sequence[PreparedChain]) -> list[Path | Failure]:
        """Import `chains` into the cache before `align`, and return the path of each `.dat` file.

        Raises:
            ValueError: The engine has no `cache`.
        """
        if self.cache is None:
            raise ValueError("preloading chains requires a cache directory, but cache is None")
        with open_workspace(self.bin, self.timeout) as workspace:
            importer = self._create_importer(workspace)
            imports = [importer.import_chain(prepared.chain) for prepared in chains]
        return [imported if isinstance(imported, Failure) else imported.dat_path for imported in imports]

    def _create_importer(self, workspace: Workspace) -> Importer:
        return Importer(workspace, (self.cache or workspace.root) / self._build_checksum)

    def _align_batch(
        self, workspace: Workspace, importer: Importer, query: PreparedChain, targets: Sequence[PreparedChain]
    ) -> list[Alignment | Failure]:
        """Align `query` with `targets` in one run; if that fails, with each target in a separate run."""
        imported_query = importer.import_chain(query.chain)
        if isinstance(imported_query, Failure):
            return [imported_query] * len(targets)
        imports = [importer.import_chain(target.chain) for target in targets]
        usable = [imported for imported in imports if isinstance(imported, ImportedChain)]
        try:
            hits = iter(compare_chains(workspace, imported_query, usable, two_way=self.two_way) if usable else [])
        except DaliLiteError as error:
            if len(targets) > 1:
                return [self._align_batch(workspace, importer, query, [target])[0] for target in targets]
            if isinstance(error, DaliLiteTimeoutError):
                is_query_failure = len(query.chain) > len(targets[0].chain)
            else:
                is_query_failure = self._fails_self_comparison(workspace, imported_query)
            return [Failure((query if is_query_failure else targets[0]).chain.id, str(error))]
        results: list[Alignment | Failure] = []
        for target, imported in zip(targets, imports, strict=True):
            if isinstance(imported, Failure):
                results.append(imported)
                continue
            hit = next(hits)
            results.append(replace(dali_wrappers.evaluate(query, target, hit.blocks), z=hit.z) if hit else NO_ALIGNMENT)
        return results

    def _fails_self_comparison(self, workspace: Workspace, chain: ImportedChain) -> bool:
        try:
            compare_chains(workspace, chain, [chain], two_way=self.two_way)
        except DaliLiteError:
            return True
        return False
