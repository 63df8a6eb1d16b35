"""The `align` command, for one pair or a table of pairs."""

from typing import Annotated

from typer import Argument, Context, Option

import prefilter
from prefilter.cli import options
from prefilter.cli.display.results import print_line
from prefilter.cli.options import collect_arguments
from prefilter.cli.terminal import show_progress


def align(
    context: Context,
    query: Annotated[str | None, Argument(metavar="A", help="One chain, named as a query is.")] = None,
    target: Annotated[str | None, Argument(metavar="B", help="The chain that is superposed onto A.")] = None,
    pairs: Annotated[str | None, Option(metavar="PAIRS.tsv", help="Ids in the columns query and target.")] = None,
    db: options.OptionalDb = None,
    out: Annotated[
        str | None,
        Option(
            "--out", "-o", metavar="FILE", help="A and B superposed, as .pdb or .cif; with --pairs, their hit table."
        ),
    ] = None,
    min_plddt: options.MinPlddt = None,
    id_table: options.IdTable = None,
    engine: options.Engine = None,
    thorough: options.Thorough = None,
    max_alignments: options.MaxAlignments = None,
    circular: options.Circular = None,
    two_way: options.TwoWay = None,
    dalilite_bin: options.DaliliteBin = None,
    dalilite_timeout: options.DaliliteTimeout = None,
    config: options.Config = None,
    batch_size: options.BatchSize = None,
    workers: options.Workers = None,
    dashboard_port: options.DashboardPort = None,
    cluster: options.Cluster = None,
    scheduler: options.Scheduler = None,
    settings: options.Set = None,
) -> None:
    """Align two chains, or listed pairs of a database."""
    arguments = collect_arguments(context)
    operands = arguments.keys() & {"query", "target", "pairs", "db", "out"}
    if operands not in ({"query", "target"}, {"query", "target", "out"}, {"pairs", "db", "out"}):
        raise prefilter.PrefilterError("give two chains, A B, or all of --pairs, --db and -o")
    if pairs is None:
        with show_progress():
            return print(prefilter.align(**arguments))
    with show_progress() as progress:
        table = prefilter.align_pairs(**arguments, progress=progress)
    print_line(f"Wrote {len(table):,} pairs to {out}")


COMMANDS = [align]
