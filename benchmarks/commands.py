"""Wall time of every command that needs no network, and of its Python function, on a small and a large input."""

import compileall
import logging
import subprocess
import sys
import time
from argparse import Namespace
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

import dali_wrappers
import prefilter
from benchmarks import datasets, tables
from dali_wrappers import DaliLiteEngine
from dali_wrappers.dalilite.formats import rename_dat
from prefilter.inputs import find_sources
from prefilter.shipped import DEMO

log = logging.getLogger(__name__)

WORKER_COUNT = 2
REPEAT_COUNT = 5
QUERY_COUNT = 30
IMPORT_COUNT = 1000
MATRIX_SIZE = 150
LABELED_COUNT = 1500
UNLABELED_COUNT = 200
DAT_FILE_COUNT = 200

_CLI_NAMES = {"align_pairs": "align", "formats": "format"}
"""The names that differ between Python and the command line."""


class Call:
    """A call of a public function, which can also run as the equivalent command.

    Args:
        input_size: The description of its input in the table.
        function_name: The name of the function in `prefilter`.
        *arguments: Its positional arguments. On the command line, each item of a list is one.
        **options: Its keyword arguments.
    """

    def __init__(self, input_size: str, function_name: str, *arguments: object, **options: object) -> None:
        self.input_size = input_size
        self._function_name = function_name
        self._arguments = arguments
        self._options = options

    def format_options(self) -> list[str]:
        """Return the options as command-line arguments."""
        words = []
        for name, value in self._options.items():
            words.append(f"--{_CLI_NAMES.get(name, name).replace('_', '-')}")
            if value is not True:
                words.append(str(value))
        return words

    def run_command(self) -> None:
        """Run the command in a new process."""
        command_name = _CLI_NAMES.get(self._function_name, self._function_name)
        words = [str(word) for value in self._arguments for word in (value if isinstance(value, list) else [value])]
        run_process([sys.executable, "-m", "prefilter", command_name, *words, *self.format_options()])

    def run_function(self) -> None:
        """Call the function in this process, and exhaust its result if that is an iterator."""
        result = getattr(prefilter, self._function_name)(*self._arguments, **self._options)
        if isinstance(result, Iterator):
            deque(result, maxlen=0)


type Case = tuple[str, list[Call]]
"""The name of a table row, with its small call and an optional large one."""

make_parallel_call = partial(Call, out="out", workers=WORKER_COUNT)


class BenchmarkInputs(NamedTuple):
    """The inputs of the calls."""

    scratch_directory: Path
    models_path: Path
    database_directory: Path
    lengths: dict[str, int]
    """The length of each of the database's entries, by id, in a random order."""

    def write_model_list(self, count: int) -> Path:
        """Write a list of `count` random models."""
        lines = [f"{self.models_path}:{model_id}" for model_id in list(self.lengths)[:count]]
        return self.write_lines(f"{count}.txt", lines)

    def write_pair_table(self, side_length: int) -> Path:
        """Write a table of `side_length` by `side_length` pairs."""
        ids = list(self.lengths)
        lines = map("\t".join, product(ids[:side_length], ids[-side_length:]))
        return self.write_lines(f"pairs-{side_length}.tsv", ["query\ttarget", *lines])

    def write_lines(self, file_name: str, lines: Sequence[str]) -> Path:
        """Write a text file in the scratch directory."""
        path = self.scratch_directory / file_name
        path.write_text("".join(f"{line}\n" for line in lines))
        return path

    def find_model(self, length: int, rank: int = 0) -> str:
        """Return the model whose length is nearest to `length`, or the one `rank` positions after it."""
        ids = sorted(self.lengths, key=lambda model_id: abs(self.lengths[model_id] - length))
        return f"{self.models_path}:{ids[rank]}"


def run_benchmark(options: Namespace) -> None:
    """Print the latency table and the table of all commands."""
    for package in prefilter, dali_wrappers:
        compileall.compile_dir(package.__path__[0], quiet=1)  # as pip does when it installs the wheel
    data_directory = options.data.absolute()
    cache_directory = options.out.absolute()
    rng = np.random.default_rng(options.seed)
    models_path = data_directory / "afdb-ecoli" / "afdb_ecoli"
    database_directory = prefilter.createdb(models_path, cache_directory / "afdb-ecoli", workers=WORKER_COUNT).folder
    lengths = [(chain.id, len(chain)) for chain in prefilter.info(database_directory)]
    shuffled_lengths = dict(lengths[index] for index in rng.permutation(len(lengths)))
    with TemporaryDirectory(dir=cache_directory) as scratch:
        inputs = BenchmarkInputs(Path(scratch), models_path, database_directory, shuffled_lengths)
        # This also loads the libraries into this process.
        prefilter.demo(inputs.scratch_directory / "demo", workers=WORKER_COUNT).plot_z()
        title = f"Wall time through the command, on {REPEAT_COUNT} inputs"
        tables.print_table(title, measure_latencies(inputs), "floors")

        rows: dict[str, dict[str, str]] = defaultdict(dict)
        for row_name, calls in generate_cases(inputs, data_directory, cache_directory, rng):
            for size, call in zip(["Small", "Large"], calls, strict=False):
                rows[row_name][size] = call.input_size
                for mode, function in {"command": call.run_command, "Python": call.run_function}.items():
                    directory = inputs.scratch_directory / f"{row_name} {size} {mode}".replace("`", "")
                    rows[row_name][f"{size}: {mode}"] = f"{measure_wall_time(function, directory):.2f} s"
                if row_name.startswith("`dali"):
                    command = [DaliLiteEngine().bin / "dali.pl", *call.format_options()]
                    seconds = measure_wall_time(partial(run_process, command), directory / "dalilite")
                    cells = {size: call.input_size, f"{size}: command": f"{seconds:.2f} s"}
                    rows[row_name.replace("dali", "dali.pl")] |= cells
            log.info("%s: %s", row_name, rows[row_name])
        title = f"Wall time of one call, with {WORKER_COUNT} workers"
        tables.print_table(title, tables.transpose_rows(rows), "commands")


def measure_latencies(inputs: BenchmarkInputs) -> dict[str, dict[str, str]]:
    """Time the interactive commands. Each repeat has other models, since a search's time depends on its query."""
    models = [inputs.find_model(300, rank) for rank in range(REPEAT_COUNT + 1)]
    searches = [make_parallel_call("", "search", query, db=inputs.database_directory) for query in models[:-1]]
    calls_and_targets = {
        "`--help`": ([Call("", "--help")] * REPEAT_COUNT, 0.3),
        "`align A B`, of 300 residues each": ([Call("", "align", *pair) for pair in pairwise(models)], 1.5),
        "One 300-residue query against *E. coli*, with its report": (searches, 5),
    }
    rows = {}
    for row_index, (row_name, (calls, target_seconds)) in enumerate(calls_and_targets.items()):
        times = [
            measure_wall_time(call.run_command, inputs.scratch_directory / f"latency {row_index} {repeat}")
            for repeat, call in enumerate(calls)
        ]
        rows[row_name] = {
            "Median": f"{median(times):.2f} s",
            "Slowest": f"{max(times):.2f} s",
            "Aim": f"{target_seconds} s",
        }
    return tables.transpose_rows(rows)


def generate_cases(
    inputs: BenchmarkInputs, data_directory: Path, cache_directory: Path, rng: np.random.Generator
) -> Iterator[Case]:
    """Yield the cases, which must run in this order: later ones read the output of earlier ones."""
    demo_database = inputs.scratch_directory / "demo" / "db"
    database = inputs.database_directory
    entry_count = f"{len(inputs.lengths):,}"
    single_query = inputs.find_model(300)

    yield "`init`", [Call("SLURM", "init", "slurm")]
    yield "`demo`", [make_parallel_call("3 by 46", "demo")]
    yield "`info`", [Call("1 model", "info", single_query), Call("all *E. coli*", "info", inputs.models_path)]
    imports = {"46 files": DEMO / "targets", f"{IMPORT_COUNT:,} models": inputs.write_model_list(IMPORT_COUNT)}
    yield "`createdb`", [make_parallel_call(size, "createdb", path) for size, path in imports.items()]
    yield "`verify`", [Call("46 entries", "verify", demo_database), Call(f"{entry_count} entries", "verify", database)]

    pairs = {length: (inputs.find_model(length), inputs.find_model(length, rank=1)) for length in (100, 1500)}
    yield "`align A B`", [Call(f"{length:,} residues", "align", *pair) for length, pair in pairs.items()]
    calls = [Call(f"{length:,} residues", "align", *pair, out="pair.pdb") for length, pair in pairs.items()]
    yield "`align A B -o`", calls
    id_lists = {"1 entry": list(inputs.lengths)[:1], f"{IMPORT_COUNT:,} entries": list(inputs.lengths)[:IMPORT_COUNT]}
    yield "`extract`", [Call(size, "extract", database, ids, out="out") for size, ids in id_lists.items()]
    pair_tables = {f"{side_length**2:,} pairs": inputs.write_pair_table(side_length) for side_length in (3, 100)}
    calls = [make_parallel_call(size, "align_pairs", pairs=path, db=database) for size, path in pair_tables.items()]
    yield "`align --pairs`", calls

    queries = {
        f"1 by {entry_count}": single_query,
        f"{QUERY_COUNT} by {entry_count}": inputs.write_model_list(QUERY_COUNT),
    }
    yield "`search`", [make_parallel_call(size, "search", query, db=database) for size, query in queries.items()]
    run_directories = [inputs.scratch_directory / f"search {size} command" / "out" for size in ("Small", "Large")]
    runs = dict(zip(queries, run_directories, strict=True))
    yield "`status`", [Call(size, "status", run) for size, run in runs.items()]
    yield "`report`", [Call(size, "report", run) for size, run in runs.items()]
    yield "`filter`", [Call(size, "filter", run, where="qcov >= 0.5", out="out") for size, run in runs.items()]
    for formats in "m8,a3m", "dali", "pymol":
        calls = [Call(size, "export", run, formats=formats, out="out") for size, run in runs.items()]
        yield f"`export -f {formats}`", calls

    small_comparison = make_parallel_call("3 by 46", "compare", DEMO / "queries", db=demo_database)
    large_comparison = make_parallel_call(f"3 by {entry_count}", "compare", inputs.write_model_list(3), db=database)
    yield "`compare`", [small_comparison, large_comparison]
    model_lists = {f"{count} models": inputs.write_model_list(count) for count in (10, MATRIX_SIZE)}
    yield "`matrix`", [make_parallel_call(size, "matrix", path) for size, path in model_lists.items()]
    top_runs = [
        prefilter.search(
            single_query, database, inputs.scratch_directory / f"top {count}", top=count, workers=WORKER_COUNT
        )
        for count in (10, MATRIX_SIZE)
    ]
    calls = [make_parallel_call(f"{len(run.table)} hits", "matrix", f"{run.folder}:regions") for run in top_runs]
    yield "`matrix RUN:regions`", calls
    yield from _generate_scope_cases(inputs, data_directory, cache_directory, rng)
    yield "`train`", [make_parallel_call("46 files, 10 steps", "train", DEMO / "targets", steps=10)]
    yield from _generate_dali_cases(inputs)


def _generate_scope_cases(
    inputs: BenchmarkInputs, data_directory: Path, cache_directory: Path, rng: np.random.Generator
) -> Iterator[Case]:
    """Yield the cases of `annotate` and `calibrate`, on random SCOPe domains."""
    labels = datasets.read_scope_labels(data_directory)
    scope_directory = datasets.unpack_scope(data_directory, cache_directory)
    paths = [str(scope_directory / f"{domain_id}.pdb") for domain_id in rng.permutation(list(labels))]
    database = prefilter.createdb(
        paths[:LABELED_COUNT], inputs.scratch_directory / "scope", workers=WORKER_COUNT
    ).folder
    labels_path = inputs.write_lines("labels.tsv", ["id\tlabel", *map("\t".join, labels.items())])
    queries = {
        f"1 by {LABELED_COUNT:,}": paths[-1],
        f"{UNLABELED_COUNT} by {LABELED_COUNT:,}": inputs.write_lines("unlabeled.txt", paths[-UNLABELED_COUNT:]),
    }
    options = {"db": database, "labels": labels_path, "level": 3, "sample": UNLABELED_COUNT}
    yield "`annotate`", [make_parallel_call(size, "annotate", query, **options) for size, query in queries.items()]
    calibration_directory = inputs.scratch_directory / "annotate Large command" / "out"
    stored = {"db": database, "labels": labels_path, "level": 3, "calibration": calibration_directory}
    calls = [make_parallel_call(size, "annotate", query, **stored) for size, query in queries.items()]
    yield "`annotate --calibration`", calls
    new_calibration = make_parallel_call(f"40 by {LABELED_COUNT:,}", "calibrate", db=database, sample=40, fnr=0.05)
    yield "`calibrate`", [make_parallel_call("the shipped one", "calibrate"), new_calibration]


def _generate_dali_cases(inputs: BenchmarkInputs) -> Iterator[Case]:
    """Yield the cases of `dali`, on `.dat` files that DaliLite imports."""
    try:
        engine = DaliLiteEngine(cache=inputs.scratch_directory / "imports")
    except FileNotFoundError as error:
        tables.print_skipped("the replacement for dali.pl", error)
        return
    chains = datasets.load_chains(find_sources(inputs.write_model_list(DAT_FILE_COUNT)))
    dat_paths = sorted({path for path in engine.preload_chains(list(chains.values())) if isinstance(path, Path)})
    ids = [f"{index:04}A" for index in range(len(dat_paths))]
    dat_directory = inputs.scratch_directory / "DAT"
    dat_directory.mkdir()
    for chain_id, path in zip(ids, dat_paths, strict=True):
        (dat_directory / f"{chain_id}.dat").write_text(rename_dat(path.read_text("latin-1"), chain_id[:4]), "latin-1")
    id_list = inputs.write_lines("ids", ids)
    for row_name, options in {"`dali`": {}, "`dali --oneway`": {"oneway": True}}.items():
        make_call = partial(Call, cd1=ids[0], dat1=dat_directory, dat2=dat_directory, **options)
        yield row_name, [make_call("1 pair", "dali", cd2=ids[1]), make_call(f"1 by {len(ids)}", "dali", db=id_list)]


def run_process(command: Sequence[str | Path]) -> None:
    """Run `command`, and raise `PrefilterError` with its standard error if it fails."""
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise prefilter.PrefilterError(f"{' '.join(map(str, command))} failed: {result.stderr}")


def measure_wall_time(function: Callable[[], object], working_directory: Path) -> float:
    """Create `working_directory`, call `function` in it, and return the elapsed seconds."""
    working_directory.mkdir()
    with chdir(working_directory):
        start_time = time.perf_counter()
        function()
        return time.perf_counter() - start_time
