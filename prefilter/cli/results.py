"""The commands that compare, show and export results."""

from typing import Annotated

from typer import Argument, Context, Option

import prefilter
from prefilter.cli import options
from prefilter.cli.display.comparison import print_comparison
from prefilter.cli.display.results import print_line, print_run
from prefilter.cli.options import collect_arguments
from prefilter.cli.terminal import show_progress
from prefilter.outputs.summary_text import format_count

RunDirectory = Annotated[str, Argument(metavar="RUN", help="The output directory of a finished search.")]
MovedDb = Annotated[str | None, Option(metavar="DB", help="The run's database, if it was moved.")]


def compare(
    context: Context,
    queries: options.Queries,
    db: options.Db,
    out: options.OutputDirectory,
    sample: Annotated[int | None, Option(help="Estimate the full search from this many random targets.")] = None,
    full_engine: Annotated[
        str | None, Option(metavar="native|dalilite", help="The full search's aligner.", show_default="--engine")
    ] = None,
    fnr: options.Fnr = None,
    target_z: options.TargetZ = None,
    audit: options.Audit = None,
    seed: options.Seed = None,
    calibration: options.Calibration = None,
    embedder: options.Embedder = None,
    token_model: options.TokenModel = None,
    engine: options.Engine = None,
    thorough: options.Thorough = None,
    two_way: options.TwoWay = None,
    dalilite_bin: options.DaliliteBin = None,
    config: options.Config = None,
    workers: options.Workers = None,
    device: options.Device = None,
    cluster: options.Cluster = None,
    scheduler: options.Scheduler = None,
    settings: options.Set = None,
) -> None:
    """Search with the prefilter and without, and show the time saved and the hits lost."""
    with show_progress() as progress:
        result = prefilter.compare(**collect_arguments(context), progress=progress)
    print_comparison(result)


def report(run: RunDirectory, db: MovedDb = None) -> None:
    """Write a search's report.html again."""
    with show_progress() as progress:
        report_path = prefilter.report(run, db, progress=progress)
    print_line(f"Wrote {report_path}")


def filter(
    context: Context,
    run: RunDirectory,
    where: Annotated[
        str, Option(metavar="CONDITION", help="A condition on the hits' columns, such as 'qcov >= 0.5 and z >= 6'.")
    ],
    out: options.OutputDirectory,
    db: MovedDb = None,
) -> None:
    """Write a new run with only those hits of a search that meet a condition."""
    with show_progress() as progress:
        result = prefilter.filter(**collect_arguments(context), progress=progress)
    print_run(result)


def export(
    context: Context,
    run: RunDirectory,
    formats: Annotated[
        list[str],
        Option("--format", "-f", metavar="FORMATS", help="Any of dali, m8, fasta, a3m, pdb, cif, pymol and chimerax."),
    ],
    out: Annotated[
        str | None, Option("--out", "-o", metavar="DIR", help="Where to write.", show_default="RUN/export")
    ] = None,
    queries: Annotated[list[str] | None, Option("--query", metavar="ID", help="Only this query.")] = None,
    top: Annotated[int | None, Option(help="Hits of each query.", show_default="all; 20 as structures")] = None,
    min_z: Annotated[float | None, Option(help="The lowest Z.")] = None,
    regions: Annotated[bool | None, Option("--regions", help="Cut each hit's structure to its matched region.")] = None,
    db: MovedDb = None,
) -> None:
    """Write a search's hits in the formats of other tools."""
    with show_progress() as progress:
        output_directory = prefilter.export(**collect_arguments(context), progress=progress)
    print_line(f"Wrote {output_directory}")


def extract(
    context: Context,
    db: Annotated[str, Argument(metavar="DB", help="A database from createdb.")],
    ids: Annotated[list[str], Argument(metavar="ID", help="Its entries, as ID or ID:20-180.")],
    out: options.OutputDirectory,
    format: Annotated[
        str | None, Option("--format", "-f", metavar="cif|pdb", help="The files' format.", show_default="cif")
    ] = None,
) -> None:
    """Write entries of a database as structure files."""
    with show_progress() as progress:
        paths = prefilter.extract(**collect_arguments(context), progress=progress)
    print_line(f"Wrote {format_count(len(paths), 'file')} in {out}")


def matrix(
    context: Context,
    inputs: options.Inputs,
    out: options.OutputDirectory,
    cluster_z: Annotated[
        float | None, Option(help="The lowest mean Z at which two groups form one cluster.", show_default="8")
    ] = None,
    db: MovedDb = None,
    engine: options.Engine = None,
    thorough: options.Thorough = None,
    dalilite_bin: options.DaliliteBin = None,
    config: options.Config = None,
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    scheduler: options.Scheduler = None,
    settings: options.Set = None,
) -> None:
    """Align all against all of structures, a database or a run's hits, for a tree, clusters and an alignment."""
    with show_progress() as progress:
        result = prefilter.matrix(**collect_arguments(context), progress=progress)
    print_line(f"{len(result.ids):,} chains in {format_count(result.clusters['cluster'].nunique(), 'cluster')}.")
    unaligned_count = len(result.ids) - len(result.alignment)
    if unaligned_count:
        print_line(f"alignment.fasta leaves out {format_count(unaligned_count, 'chain')} unrelated to the others.")
    print_line(f"Wrote z.tsv, tree.nwk, heatmap.png, clusters.tsv and alignment.fasta in {result.folder}")


COMMANDS = [compare, report, filter, export, extract, matrix]
