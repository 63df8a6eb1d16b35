"""Print the comparison of a prefiltered and an exhaustive search."""

from math import isnan
from typing import TYPE_CHECKING, Any

from prefilter.cli.display.results import print_line, print_table

if TYPE_CHECKING:
    from prefilter.api.compare import Comparison

MAX_LOST_HITS_SHOWN = 10


def print_comparison(comparison: "Comparison") -> None:
    """Print the time saved, the timings, the recall, the strongest lost hits and the trade-off of `comparison`."""
    summary = comparison.summary
    print_line(f"{summary['queries']:,} queries against {summary['targets']:,} targets.")
    if summary["sample"]:
        print_line(f"ESTIMATE: the full search had {summary['sample']:,} random targets. Brackets are 95% intervals.")
    _print_speedup(summary["speed_up"])
    _print_timings(summary)
    _print_recall(summary)
    _print_engines(comparison)
    _print_lost_hits(comparison)
    _print_trade_off(summary)


def _print_timings(summary: dict[str, Any]) -> None:
    searches = {name: summary[name] for name in ("full", "prefiltered")}
    columns = {}
    for name, search in searches.items():
        columns[f"{name} wall"] = search["seconds"] or {}
        columns[f"{name} CPU"] = search["cpu_seconds"] or {}
    stages = dict.fromkeys(stage for column in reversed(columns.values()) for stage in column if stage != "total")
    rows = [
        [stage, *(f"{seconds[stage]:,.1f}" if stage in seconds else "" for seconds in columns.values())]
        for stage in [*stages, "total"]
    ]
    print_line()
    print_table(["seconds", *columns], rows)
    for name, search in searches.items():
        print_line(f"The {name} search aligned {search['pairs_aligned']:,} pairs with the {search['engine']} engine.")
        if search["pairs_failed"]:
            print_line(f"  It could not compare {search['pairs_failed']:,} more; its summary.json lists the causes.")
        if search["seconds"] is None:
            print_line("  It resumed an earlier run, so it has no wall time. CPU times are from when each task ran.")


def _print_speedup(speedup: dict[str, Any]) -> None:
    estimate = speedup.get("full_cpu_seconds")
    if estimate:
        interval = f"[{estimate['low']:,.0f}, {estimate['high']:,.0f}]"
        print_line(f"The whole full search would take {estimate['value']:,.0f} {interval} CPU seconds.")
    required_sample = speedup.get("sample_needed")
    if required_sample:
        print_line(f"The sample is too small to estimate the full search's time; use --sample {required_sample}.")
    if speedup["cpu"]:
        wall = f", {speedup['wall']:.1f} in wall time less start-up" if speedup["wall"] else ""
        print_line(f"Time saved: {speedup['cpu_seconds_saved']:,.1f} CPU seconds.")
        print_line(f"Speed-up: {_format_estimate(speedup, 'cpu', ',.1f')} in the workers' CPU time{wall}.")


def _print_recall(summary: dict[str, Any]) -> None:
    print_line()
    removed_fraction = summary["share_removed"]
    print_line(f"{removed_fraction:.1%} of the pairs were removed. Of the full search's hits, by mean over queries:")
    rows = [
        [
            row["level"],
            f"{row['hits']:,}",
            f"{row['lost']:,}",
            _format_estimate(row, "kept"),
            _format_estimate(row, "found"),
        ]
        for row in summary["recall"]
    ]
    print_table(["level", "hits", "lost", "kept", "with the audit's"], rows)


def _print_engines(comparison: "Comparison") -> None:
    if comparison.engines is None:
        return
    summary = comparison.summary["engines"]
    print_line()
    print_line(f"The engines differ. {comparison.folder / 'engines.tsv'} has both Z-scores of each pair:")
    rows = [
        [name if name == "both" else f"only {name}", f"{count:,}", f"{summary['strong_listed_by'][name]:,}"]
        for name, count in summary["listed_by"].items()
    ]
    print_table(["listed by", "hits", f"Z ≥ {comparison.summary['target_z']:g}"], rows)
    if summary["median_z_difference"] is not None:
        median, maximum = summary["median_z_difference"], summary["max_z_difference"]
        print_line(f"Where both list a pair, Z differs by {median:.1f} in the median, and by at most {maximum:.1f}.")
    unshared_hits = comparison.engines[comparison.engines["listed_by"] != "both"].head(MAX_LOST_HITS_SHOWN)
    if not unshared_hits.empty:
        print_line("The strongest that only one lists:")
        rows = [
            [query_id, target_id, *("" if isnan(z) else f"{z:.1f}" for z in z_scores)]
            for query_id, target_id, *z_scores, _ in unshared_hits.itertuples(index=False)
        ]
        print_table(list(unshared_hits.columns[:-1]), rows, left_aligned=["target"])


def _print_lost_hits(comparison: "Comparison") -> None:
    strongest_hits = comparison.lost.nlargest(MAX_LOST_HITS_SHOWN, "z")
    if strongest_hits.empty:
        return
    print_line()
    print_line(f"The strongest of the {len(comparison.lost):,} hits lost; {comparison.folder / 'lost.tsv'} has all:")
    rows = [[hit.query, hit.target, f"{hit.z:.1f}", hit.lost_at] for hit in strongest_hits.itertuples()]
    print_table(["query", "target", "z", "lost at"], rows, left_aligned=["target", "lost at"])


def _print_trade_off(summary: dict[str, Any]) -> None:
    print_line()
    print_line("The calibrated thresholds alone, without relaxation after a failed audit:")
    rows = [
        [
            f"{row['fnr']:g}",
            f"{row['removed']:.1%}",
            _format_estimate(row, "kept"),
            _format_estimate(row, "kept_above_elbow"),
        ]
        for row in summary["trade_off"]
    ]
    print_table(["--fnr", "removed", f"kept, Z ≥ {summary['target_z']:g}", "kept, above the elbow"], rows)


def _format_estimate(row: dict[str, Any], name: str, format_spec: str = ".1%") -> str:
    """Format `row[name]`, followed by its confidence interval if `row` has one."""
    if row[name] is None:
        return ""
    value = format(row[name], format_spec)
    interval = ", ".join(format(bound, format_spec) for bound in row.get(f"{name}_interval", ()))
    return f"{value} [{interval}]" if interval else value
