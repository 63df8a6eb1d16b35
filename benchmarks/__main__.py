"""Run benchmarks, and print their results as Markdown tables."""

import argparse
import logging
import os
from importlib import import_module
from pathlib import Path

from benchmarks import page, tables
from prefilter import PrefilterError

BENCHMARK_NAMES = (
    "speed",
    "agreement",
    "scope",
    "scale",
    "search",
    "split",
    "embedder",
    "tuning",
    "calibrations",
    "cascade",
    "imports",
    "annotation",
    "enzymes",
    "commands",
    "class_e",
    "scan",
    "disputed_hits",
    "hit_details",
    "multiple_alignment",
    "rearrangements",
)
"""Modules of this package, each with `run_benchmark(options)`."""

PAGE_BENCHMARKS = (
    "commands",
    "search",
    "speed",
    "agreement",
    "disputed_hits",
    "rearrangements",
    "scope",
    "cascade",
    "scale",
    "hit_details",
    "multiple_alignment",
)
"""Those whose tables are on docs/benchmarks.md."""

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]


def parse_count(text: str) -> int:
    """Parse a positive integer."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def parse_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Add the options to `parser`, and parse and validate the command line."""
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", default=PAGE_BENCHMARKS, help=f"of: {', '.join(BENCHMARK_NAMES)}")
    add("--data", type=Path, default=REPOSITORY_ROOT.parent / "shared" / "data", help="the reference data")
    add("--out", type=Path, default=REPOSITORY_ROOT / "runs" / "bench", help="cached results, to resume from")
    add("--page", type=Path, help="the benchmark page, whose tables are replaced")
    add("--thorough", action="store_true", help="disable the native engine's early exits")
    add("--queries", type=parse_count, default=12, help="speed: queries for each group of organisms")
    add("--targets", type=parse_count, default=50, help="speed: targets for each query")
    add("--seed", type=int, default=0, help="speed, scale, rearrangements: selects the models")
    add("--sample", type=parse_count, help="agreement: use only this many random pairs of each set")
    add("--scope-queries", type=parse_count, default=300, help="scope: use only the first of the 300 queries")
    add("--checks", type=parse_count, default=300, help="scope: native hits to run through DaliLite")
    add("--size", type=parse_count, default=2_300_000, help="scale: entries of the database")
    add("--workers", type=parse_count, default=1, help="worker processes")
    add("--embedder", default="graph", help="embedder, calibrations: a name, or the output of train")
    add("--split", choices=["tune", "test"], default="test", help="embedder, rearrangements: the split of the queries")
    options = parser.parse_args()
    for name in options.names:
        if name not in BENCHMARK_NAMES:
            parser.error(f"no benchmark is named {name!r}; choose from {', '.join(BENCHMARK_NAMES)}")
    if not options.data.is_dir():
        parser.error(f"the data directory {options.data} does not exist; name it with --data")
    return options


def main() -> None:
    """Run the benchmarks named on the command line."""
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    options = parse_options(parser)
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")  # before NumPy is imported
    logging.basicConfig(format="%(message)s")
    logging.getLogger("benchmarks").setLevel(logging.INFO)
    try:
        for name in options.names:
            import_module(f"benchmarks.{name}").run_benchmark(options)
            if options.page:
                page.update_page(options.page, tables.page_tables)
    except PrefilterError as error:
        parser.exit(1, f"{error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "Interrupted\n")


if __name__ == "__main__":
    main()
