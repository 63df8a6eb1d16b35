"""The commands that read inputs and maintain databases."""

from typing import Annotated

from typer import Argument, Context, Option

import prefilter
from prefilter.cli import options
from prefilter.cli.display.cluster import print_forecast
from prefilter.cli.display.database import print_chains, print_database_description, print_database_size, print_download
from prefilter.cli.display.results import print_line
from prefilter.cli.options import collect_arguments
from prefilter.cli.terminal import show_progress


def info(
    inputs: options.Inputs,
    tsv: Annotated[bool, Option("--tsv", help="Write id, length and sequence as TSV.")] = False,
    min_plddt: options.MinPlddt = None,
    id_table: options.IdTable = None,
) -> None:
    """List the protein chains that are read from the inputs, or describe a database."""
    from prefilter.api.info import is_database

    if is_database(inputs) and not tsv:
        return print_database_description(inputs[0])
    with show_progress():
        print_chains(prefilter.info(inputs, min_plddt=min_plddt, id_table=id_table), as_tsv=tsv)


def createdb(
    context: Context,
    out: options.OutputDirectory,
    inputs: options.OptionalInputs = None,
    add: Annotated[bool, Option("--add", help="Keep all that the database holds, and import what is new.")] = False,
    metadata: Annotated[
        list[str] | None,
        Option(metavar="TABLE", help="A table with an id column, whose columns appear in the hits. Repeatable."),
    ] = None,
    min_plddt: options.MinPlddt = None,
    id_table: options.IdTable = None,
    embed: Annotated[bool, Option(help="Without vectors, a database serves --exhaustive and --pairs.")] = True,
    embedder: options.Embedder = None,
    token_model: options.TokenModel = None,
    config: options.Config = None,
    workers: options.Workers = None,
    device: options.Device = None,
    dashboard_port: options.DashboardPort = None,
    cluster: options.Cluster = None,
    scheduler: options.Scheduler = None,
    settings: options.Set = None,
    dry_run: options.DryRun = None,
) -> None:
    """Import and embed structures. With no INPUT, give a database metadata or missing vectors."""
    arguments = collect_arguments(context)
    arguments.pop("inputs", None)
    if dry_run:
        with show_progress() as progress:
            forecast = prefilter.dry_run(inputs or [], **arguments, progress=progress)
        return print_forecast(forecast)
    with show_progress() as progress:
        database = prefilter.createdb(inputs or [], **arguments, progress=progress)
    print_database_size(database)


def verify(db: Annotated[str, Argument(metavar="DB", help="A database from createdb.")]) -> None:
    """Check a database's files against their checksums."""
    with show_progress() as progress:
        files = prefilter.verify(db, progress=progress)
    print_line(f"{db}: all {len(files):,} files match their checksums")


def download(
    name: Annotated[str, Argument(metavar="NAME", help="afdb-clusters, scope40, or proteome:ORGANISM.")],
    out: options.OutputDirectory,
    dry_run: Annotated[bool, Option("--dry-run", help="State the size, and fetch nothing.")] = False,
) -> None:
    """Fetch a public collection of structures, for createdb."""
    with show_progress() as progress:
        result = prefilter.download(name, out, dry_run=dry_run, progress=progress)
    print_download(result)


COMMANDS = [info, createdb, verify, download]
