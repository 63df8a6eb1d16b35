"""The `info` command: list the chains of inputs or of a database."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Unpack

from dali_wrappers import Chain
from prefilter.ingest.input_sources import index_inputs, read_sources
from prefilter.inputs import Inputs, Skipped, read_chains, to_path_list
from prefilter.inputs.reading import warn_untrimmed
from prefilter.option_types import Options
from prefilter.settings import Settings
from prefilter.storage.files import StrPath
from prefilter.storage.output_directory import is_database_directory
from prefilter.storage.user_paths import expand_path_arguments

if TYPE_CHECKING:
    from prefilter.database import Database

MAX_INPUTS_SHOWN = 5

MIN_SOURCES_PER_PROCESS = 200
"""Reading this many takes about as long as starting a process."""


@expand_path_arguments
def info(inputs: Inputs, *, config: StrPath | None = None, **options: Unpack[Options]) -> Iterator[Chain | Skipped]:
    """List the protein chains of the inputs, whatever their length.

    Args:
        inputs: Structure inputs, databases and runs, or parts of them.
        config: A profile.
        **options: Profile keys, such as `min_plddt` and `id_table`.

    Yields:
        Each `Chain`, and a `Skipped` with `id`, `source` and `cause` for each file or chain that could not be read.
    """
    settings = Settings.load(config, **options)
    chain_count = 0
    untrimmed_count = 0
    with index_inputs(inputs, **settings.reader_options) as sources:
        for entries, skipped in read_sources(sources, read_chains, len(sources) // MIN_SOURCES_PER_PROCESS):
            chain_count += len(entries)
            untrimmed_count += sum(not entry.origin.min_plddt for entry in entries)
            yield from (entry.chain for entry in entries)
            yield from skipped
    if settings.min_plddt:
        warn_untrimmed(untrimmed_count, chain_count, "chains")


def is_database(inputs: Inputs) -> bool:
    """Return whether `inputs` is exactly one database from `createdb`."""
    paths = to_path_list(inputs)
    return len(paths) == 1 and is_database_directory(paths[0])


def describe_database(database_directory: StrPath) -> tuple["Database", list[tuple[str, str]]]:
    """Open the database in `database_directory`, and return it with (label, text) rows that summarize it."""
    from rich import filesize

    from prefilter.database import FORMAT_VERSION, Database
    from prefilter.database.manifest import TOKENS_PREFIX
    from prefilter.database.metadata import Metadata

    database = Database.open(database_directory)
    size = sum(path.stat().st_size for path in database.get_checksums() if path.exists())
    rows = [("Format", str(FORMAT_VERSION)), ("Shards", f"{len(database.shards):,}"), ("Size", filesize.decimal(size))]
    rows += [("Input", name) for name in database.inputs[:MAX_INPUTS_SHOWN]]
    if len(database.inputs) > MAX_INPUTS_SHOWN:
        rows.append(("Input", f"... and {len(database.inputs) - MAX_INPUTS_SHOWN:,} more"))
    if database.min_plddt:
        rows.append(("pLDDT", f"{database.min_plddt:g} or more, in {database.with_plddt:,} predicted chains"))
    if database.metadata:
        rows.append(("Metadata", ", ".join(Metadata(database).schema.names)))
    texts_by_label: dict[str, list[str]] = {"Vectors": [], "Tokens": []}
    for fingerprint, feature in database.features.items():
        label = "Tokens" if fingerprint.startswith(TOKENS_PREFIX) else "Vectors"
        entry_count = database.count_entries_with_features(fingerprint)
        text = f"{feature.name} ({fingerprint.removeprefix(TOKENS_PREFIX)}), {entry_count:,} chains"
        texts_by_label[label].append(text)
    return database, rows + [(label, text) for label, texts in texts_by_label.items() for text in texts or ["none"]]
