"""The `compare` command: the full and the prefiltered search of the same queries."""

import shutil
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

import pandas as pd

from dali_wrappers import HIT_Z
from prefilter.alignment.batches import SearchSpace
from prefilter.api.search import search
from prefilter.calibration.loading import CalibratedFilters, open_calibration
from prefilter.comparison import engines, recall, trade_off
from prefilter.comparison import sample as target_sample
from prefilter.comparison.costs import SearchCost, compute_speedup
from prefilter.errors import InputError, PrefilterError
from prefilter.execution.runner import Runner
from prefilter.execution.trace import read_trace
from prefilter.ingest import subset
from prefilter.ingest.builder import open_or_build_database
from prefilter.ingest.database_input import resolve_database_input
from prefilter.ingest.features import extract_query_features
from prefilter.ingest.queries import ChainInputs, load_queries
from prefilter.ingest.query_blocks import import_blocks
from prefilter.inputs import Inputs
from prefilter.option_types import Options
from prefilter.outputs import notebook
from prefilter.progress import Progress, report_step
from prefilter.results.run import Run
from prefilter.settings import Settings
from prefilter.storage import tsv
from prefilter.storage.files import StrPath, open_text_atomically, write_json
from prefilter.storage.output_directory import lock_output_directory
from prefilter.storage.user_paths import expand_path_arguments

if TYPE_CHECKING:
    from prefilter.outputs.plots import Plot

SUMMARY_FILE = "compare.json"
SAMPLE_FILE = "sample.tsv"
ENGINES_FILE = "engines.tsv"


@dataclass(frozen=True)
class Comparison:
    """A finished comparison.

    Attributes:
        folder: The output directory.
        summary: The content of compare.json.
        lost: The full search's hits that the prefiltered one did not keep.
        full: The full search.
        prefiltered: The prefiltered search.
        engines: Both engines' Z for each pair that either search lists; None if they used the same engine.
    """

    folder: Path
    summary: dict[str, Any] = field(repr=False)
    lost: pd.DataFrame = field(repr=False)
    full: Run
    prefiltered: Run
    engines: pd.DataFrame | None = field(default=None, repr=False)

    def plot(self) -> "Plot":
        """Hits kept against pairs removed, at other rates."""
        from prefilter.outputs.plots import plot_trade_off

        return plot_trade_off(self.summary["trade_off"])

    def _repr_html_(self) -> str:
        recalls = pd.DataFrame(self.summary["recall"], columns=["level", "hits", "lost", "kept"])
        lines = [f"{self.summary['share_removed']:.1%} of the pairs were removed."]
        speedup = self.summary["speed_up"]["cpu"]
        if speedup:
            lines.insert(0, f"The full search takes {speedup:,.1f} times the CPU time of the prefiltered one.")
        if self.engines is not None:
            counts = ", ".join(f"{name} {count:,}" for name, count in self.summary["engines"]["listed_by"].items())
            lines.append(f"Hits by the engines that list them: {counts}. See .engines.")
        if self.summary["sample"]:
            lines.append("The figures are estimated from a sample.")
        return notebook.render_overview(recalls, [*lines, f"See .summary, .lost and .plot(), or {self.folder}"])


@expand_path_arguments
def compare(
    queries: ChainInputs,
    db: Inputs,
    out: StrPath,
    *,
    sample: int | None = None,
    full_engine: str | None = None,
    config: StrPath | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Comparison:
    """Search with the prefilter and without, and write `compare.json`, `lost.tsv` and `trade-off.png`.

    Args:
        queries: As for `search`.
        db: A database from `createdb`, or plain inputs.
        out: The output directory.
        sample: The number of random targets of the full search, from which its figures are estimated; by default all.
        full_engine: The engine of the full search; by default the same as `engine`.
        config: A TOML profile.
        progress: A progress callback.
        **options: Settings, which override the profile.
    """
    settings = Settings.load(config, **options)
    directory = Path(out).absolute()
    if settings.exhaustive or not settings.fnr:
        raise PrefilterError("compare needs a prefilter; leave out --exhaustive, and give an --fnr above 0")
    if sample is not None and sample < target_sample.MIN_SAMPLE_SIZE:
        raise InputError(f"--sample {sample}", f"must be {target_sample.MIN_SAMPLE_SIZE} or more")
    if sample is not None and settings.top is not None:
        raise PrefilterError("--sample cannot be given with --top: a sample's best hits are not the database's")
    overrides = _list_overrides(settings, Settings.load(engine=full_engine or settings.engine).engine)
    side_settings = {side: Settings.load(config, **options | values) for side, values in overrides.items()}
    for one_side in side_settings.values():
        one_side.make_engine()
    settings = side_settings["prefiltered"]
    loaded_queries = load_queries(queries, settings, progress)
    source = resolve_database_input(db)
    calibrated = open_calibration(settings, directory / "prefiltered" / "work")
    extractors = calibrated.sequence.target_extractors
    query_count = len(loaded_queries.entries)
    batch_size = target_sample.choose_batch_size(settings.batch_size, query_count, overrides["full"]["engine"])

    def run_side(side: str) -> tuple[Run, SearchCost]:
        shutil.rmtree(directory / side / "work" / "dalilite", ignore_errors=True)  # Or imports would seem to be free.
        earlier_row_count = len(read_trace(directory / side))

        def report_progress(stage: str, done: int, total: int) -> None:
            runner.progress(f"{side}: {stage}", done, total)

        side_options = cast(Options, {**options, **overrides[side]})
        run = search(
            loaded_queries, targets.folder, directory / side, config=config, progress=report_progress, **side_options
        )
        return run, SearchCost.from_trace(run.summary, read_trace(run.folder), earlier_row_count)

    with lock_output_directory(out, "comparison"), Runner(settings, progress, directory) as runner:
        (directory / SUMMARY_FILE).unlink(missing_ok=True)
        targets = open_or_build_database(source, directory / "db", extractors, runner, settings)
        full_targets = targets
        ids = None
        if sample is not None and sample < len(targets):
            ids = target_sample.write_sample(targets, sample, settings.seed, directory / SAMPLE_FILE)
            groups = subset.select_subset(targets, ids, SAMPLE_FILE)
            full_targets = subset.copy_subset(targets, groups, extractors, directory / "work" / "sample", runner)
            overrides["full"] |= {"only": directory / SAMPLE_FILE, "batch_size": batch_size}
        runner.release_workers()
        prefiltered, prefiltered_cost = run_side("prefiltered")
        full, full_cost = run_side("full")

        # The rest counts for neither search. It reuses the prefiltered one's query features.
        blocks = import_blocks(loaded_queries.entries, prefiltered.folder / "work" / "queries", runner)
        extract_query_features(blocks, calibrated.sequence.query_extractors, runner)
        sample_fraction = len(full_targets) / len(targets)
        hits = recall.match_hits(full, prefiltered, is_sample=sample_fraction < 1)
        space = SearchSpace(blocks, full_targets, directory / "work")
        trade_off_rows, lost = _explain_losses(space, calibrated, prefiltered, hits, sample_fraction, runner, settings)
        min_timed_size = target_sample.MIN_BATCH_COUNT * batch_size
        speedup: dict[str, Any] = {"wall": None, "cpu": None, "sample_needed": min_timed_size}
        if sample_fraction == 1 or len(full_targets) >= min_timed_size:
            speedup = compute_speedup(full_cost, prefiltered_cost, sample_fraction)
        summary = {
            "queries": query_count,
            "targets": len(targets),
            "sample": len(full_targets) if sample_fraction < 1 else None,
            "target_z": settings.target_z,
            "speed_up": speedup,
            "share_removed": prefiltered.summary["share_removed"],
            "full": _summarize_side(full, full_cost),
            "prefiltered": _summarize_side(prefiltered, prefiltered_cost),
            "recall": recall.compute_recall_by_level(hits, settings.target_z, sample_fraction),
            "trade_off": trade_off_rows,
        }
        engine_hits = None
        if overrides["full"]["engine"] != settings.engine:
            engine_hits = engines.match_engine_hits([prefiltered, full], None if ids is None else list(ids))
            summary["engines"] = engines.summarize_engine_hits(engine_hits, settings.target_z)
        comparison = Comparison(directory, summary, lost, full, prefiltered, engine_hits)
        with report_step("plot", progress):
            _write_comparison(comparison)
    return comparison


def _list_overrides(settings: Settings, full_engine: str) -> dict[str, dict[str, Any]]:
    """Return the settings in which the two searches differ. With two engines, each keeps only its own switch."""
    overrides: dict[str, dict[str, Any]] = {}
    for side, engine in {"prefiltered": settings.engine, "full": full_engine}.items():
        overrides[side] = {"engine": engine, "exhaustive": side == "full", "min_z": HIT_Z}
        overrides[side] |= {"max_alignments": 1, "rank_by": "z"}
        if full_engine != settings.engine:
            overrides[side]["two_way" if engine == "native" else "thorough"] = False
    return overrides


def _explain_losses(
    space: SearchSpace,
    calibrated: CalibratedFilters,
    prefiltered: Run,
    hits: pd.DataFrame,
    sample_fraction: float,
    runner: Runner,
    settings: Settings,
) -> tuple[list[dict[str, Any]], pd.DataFrame]:
    """Return the rows of the trade-off, and the lost hits."""
    names = calibrated.sequence.names
    used_thresholds = {}
    for query_id, query in prefiltered.summary["queries"].items():
        stored = query["audit"]["thresholds"] if query["audit"] else {}
        used_thresholds[query_id] = [-inf if stored.get(name) is None else stored[name] for name in names]
    by_rate = trade_off.compute_query_thresholds(space, calibrated, settings, prefiltered)
    all_thresholds = [*by_rate.values(), used_thresholds]
    scores, removed_fractions = trade_off.score_all_pairs(space, calibrated.sequence, all_thresholds, hits, runner)
    rows = [
        {"fnr": rate, "removed": removed}
        | recall.compute_recall_at_thresholds(hits, scores, thresholds, settings.target_z, sample_fraction)
        for (rate, thresholds), removed in zip(by_rate.items(), removed_fractions[:-1], strict=True)
    ]
    return rows, recall.list_lost_hits(hits, scores, used_thresholds, calibrated.sequence)


def _summarize_side(run: Run, cost: SearchCost) -> dict[str, Any]:
    summary = run.summary
    return {
        "engine": summary["settings"]["engine"],
        "pairs_aligned": summary["pairs_aligned"],
        "pairs_failed": summary["pairs_failed"],
        "seconds": cost.wall_seconds,
        "cpu_seconds": cost.cpu_seconds,
        "tasks_reused": cost.reused_count,
    }


def _write_comparison(comparison: Comparison) -> None:
    _write_frame(
        comparison.folder / "lost.tsv", comparison.lost.astype({"prefilter_score": float, "screen_score": float})
    )
    if comparison.engines is None:
        (comparison.folder / ENGINES_FILE).unlink(missing_ok=True)
    else:
        _write_frame(comparison.folder / ENGINES_FILE, comparison.engines)
    comparison.plot().write_png(comparison.folder / "trade-off.png")
    write_json(comparison.folder / SUMMARY_FILE, comparison.summary)


def _write_frame(path: Path, frame: pd.DataFrame) -> None:
    cells = frame.round(3).astype(object).where(frame.notna(), None)
    with open_text_atomically(path) as file:
        tsv.write_rows(file, [cells.columns, *cells.itertuples(index=False)])
