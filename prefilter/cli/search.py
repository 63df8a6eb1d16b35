"""The commands that search."""

from typer import Context

import prefilter
from prefilter.cli import options
from prefilter.cli.display.cluster import print_forecast
from prefilter.cli.display.results import print_run
from prefilter.cli.options import collect_arguments
from prefilter.cli.terminal import show_progress


def demo(context: Context, out: options.OutputDirectory, workers: options.Workers = None) -> None:
    """Run a whole search on a small set of real structures."""
    with show_progress() as progress:
        run = prefilter.demo(**collect_arguments(context), progress=progress)
    print_run(run)


def search(
    context: Context,
    queries: options.Queries,
    db: options.Db,
    out: options.OutputDirectory,
    only: options.Only = None,
    min_plddt: options.MinPlddt = None,
    id_table: options.IdTable = None,
    fnr: options.Fnr = None,
    target_z: options.TargetZ = None,
    audit: options.Audit = None,
    seed: options.Seed = None,
    calibration: options.Calibration = None,
    embedder: options.Embedder = None,
    token_model: options.TokenModel = None,
    exhaustive: options.Exhaustive = None,
    engine: options.Engine = None,
    thorough: options.Thorough = None,
    two_way: options.TwoWay = None,
    dalilite_bin: options.DaliliteBin = None,
    dalilite_timeout: options.DaliliteTimeout = None,
    min_z: options.MinZ = None,
    max_hits: options.MaxHits = None,
    top: options.Top = None,
    max_alignments: options.MaxAlignments = None,
    circular: options.Circular = None,
    rank_by: options.RankBy = None,
    sites: options.Sites = None,
    iterations: options.Iterations = None,
    config: options.Config = None,
    batch_size: options.BatchSize = None,
    workers: options.Workers = None,
    device: options.Device = None,
    dashboard_port: options.DashboardPort = None,
    cluster: options.Cluster = None,
    scheduler: options.Scheduler = None,
    settings: options.Set = None,
    dry_run: options.DryRun = None,
) -> None:
    """Find the DALI hits of each query in a database."""
    if dry_run:
        with show_progress() as progress:
            forecast = prefilter.dry_run(**collect_arguments(context), progress=progress)
        return print_forecast(forecast)
    with show_progress() as progress:
        run = prefilter.search(**collect_arguments(context), progress=progress)
    print_run(run)


COMMANDS = [demo, search]
