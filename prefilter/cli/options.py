"""Arguments and options that several commands share.

An option that is not given is None, which leaves the profile's value or the default in place.
"""

import re
import tomllib
from typing import Annotated, Any

from typer import Argument, Context, Option

from prefilter.errors import InputError
from prefilter.settings import LabelSettings, normalize_key

INPUT_PANEL = "Inputs"
FILTER_PANEL = "Prefilter"
ALIGNMENT_PANEL = "Alignment"
EXECUTION_PANEL = "Running"
LABEL_PANEL = "Labels and their error"
EVIDENCE_PANEL = "Evidence and calibration"

_SHELL_TEST = re.compile(r"\[\[? .* \]\]? *(&&|\|\|)")
"""Matches a `setup` line that starts with a shell condition, which is no malformed TOML array."""


def make_option(setting: str, panel: str, *flags: str, metavar: str | None = None, if_unset: str | None = None) -> Any:
    """Create the option for a setting, with the help and the default of its field.

    Args:
        setting: The name of a field of `Settings` or `LabelSettings`.
        panel: The section of `--help` that lists the option.
        *flags: The option's spellings, if they differ from the parameter's name.
        metavar: The placeholder for the value.
        if_unset: What `--help` shows as the default, if the field's default stands for an automatic choice.
    """
    field = LabelSettings.model_fields[setting]
    default_text = if_unset
    if default_text is None and field.default is not None and not isinstance(field.default, bool):
        default_text = str(field.default).removesuffix(".0")
    return Option(
        *flags, metavar=metavar, help=field.description, show_default=default_text or False, rich_help_panel=panel
    )


_INPUTS = Argument(
    metavar="INPUT", help="Structure files, directories, lists, archives, databases, runs, or parts of them."
)
Inputs = Annotated[list[str], _INPUTS]
OptionalInputs = Annotated[list[str] | None, _INPUTS]
Queries = Annotated[
    list[str],
    Argument(
        metavar="QUERY",
        help="Inputs, FILE:CHAIN, FILE:CHAIN:20-180, DB:ID, RUN:hits, RUN:regions, pdb:ID or uniprot:ACCESSION.",
    ),
]
_DB = Option(metavar="DB", help="A database from createdb, or plain inputs (repeat the option for several).")
Db = Annotated[list[str], _DB]
OptionalDb = Annotated[list[str] | None, _DB]
OutputDirectory = Annotated[
    str, Option("--out", "-o", metavar="DIR", help="A new directory, or that of an earlier call.")
]

MinPlddt = Annotated[float | None, make_option("min_plddt", INPUT_PANEL)]
IdTable = Annotated[str | None, make_option("id_table", INPUT_PANEL, metavar="TABLE")]
Only = Annotated[
    str | None, Option(metavar="IDS", help="A file that lists the only targets to search.", rich_help_panel=INPUT_PANEL)
]

Fnr = Annotated[float | None, make_option("fnr", FILTER_PANEL)]
TargetZ = Annotated[float | None, make_option("target_z", FILTER_PANEL)]
Audit = Annotated[float | None, make_option("audit", FILTER_PANEL)]
Seed = Annotated[int | None, make_option("seed", FILTER_PANEL)]
Calibration = Annotated[str | None, make_option("calibration", FILTER_PANEL, if_unset="dali-hits")]
Embedder = Annotated[str | None, make_option("embedder", FILTER_PANEL)]
TokenModel = Annotated[str | None, make_option("token_model", FILTER_PANEL)]
Exhaustive = Annotated[bool | None, make_option("exhaustive", FILTER_PANEL, "--exhaustive/--prefilter")]

Engine = Annotated[str | None, make_option("engine", ALIGNMENT_PANEL, metavar="native|dalilite")]
Thorough = Annotated[bool | None, make_option("thorough", ALIGNMENT_PANEL)]
TwoWay = Annotated[bool | None, make_option("two_way", ALIGNMENT_PANEL, "--two-way/--one-way")]
DaliliteBin = Annotated[
    str | None, make_option("dalilite_bin", ALIGNMENT_PANEL, metavar="DIR", if_unset="DALILITE_BIN or PATH")
]
DaliliteTimeout = Annotated[float | None, make_option("dalilite_timeout", ALIGNMENT_PANEL, metavar="SECONDS")]
MinZ = Annotated[float | None, make_option("min_z", ALIGNMENT_PANEL)]
MaxHits = Annotated[int | None, make_option("max_hits", ALIGNMENT_PANEL, if_unset="all")]
Top = Annotated[int | None, make_option("top", ALIGNMENT_PANEL, metavar="N", if_unset="all")]
RankBy = Annotated[str | None, make_option("rank_by", ALIGNMENT_PANEL, metavar="z|probability")]
MaxAlignments = Annotated[int | None, make_option("max_alignments", ALIGNMENT_PANEL, metavar="N")]
Circular = Annotated[bool | None, make_option("circular", ALIGNMENT_PANEL)]
Sites = Annotated[
    str | None,
    Option(
        metavar="11,59,61",
        help="Query positions at which each hit's residues are listed.",
        rich_help_panel=ALIGNMENT_PANEL,
    ),
]
Iterations = Annotated[
    int | None,
    Option(
        metavar="N",
        help="Search again from new strong hits, N times in all.",
        show_default="1",
        rich_help_panel=ALIGNMENT_PANEL,
    ),
]

Fdr = Annotated[float | None, make_option("fdr", LABEL_PANEL)]
Confidence = Annotated[float | None, make_option("confidence", LABEL_PANEL)]
MaxLoss = Annotated[float | None, make_option("max_loss", LABEL_PANEL)]
Match = Annotated[str | None, make_option("match", LABEL_PANEL, metavar="exact|partial")]
Level = Annotated[int | None, make_option("level", LABEL_PANEL, if_unset="all")]
EvidenceType = Annotated[
    str | None, make_option("evidence", EVIDENCE_PANEL, metavar="combined|z|embedding", if_unset="combined")
]
Candidates = Annotated[int | None, make_option("candidates", EVIDENCE_PANEL)]
LabelSample = Annotated[int | None, make_option("sample", EVIDENCE_PANEL)]
HideIdentity = Annotated[float | None, make_option("hide_identity", EVIDENCE_PANEL)]
Scores = Annotated[
    str | None,
    Option(metavar="SCORES.tsv", help="Another program's query, target and score.", rich_help_panel=EVIDENCE_PANEL),
]

Config = Annotated[
    str | None,
    Option(metavar="PROFILE", help="A TOML file of settings; options override it.", rich_help_panel=EXECUTION_PANEL),
]
BatchSize = Annotated[int | None, make_option("batch_size", EXECUTION_PANEL)]
Workers = Annotated[int | None, make_option("workers", EXECUTION_PANEL, if_unset="one per core")]
Device = Annotated[str | None, make_option("device", EXECUTION_PANEL, metavar="auto|cpu|cuda")]
DashboardPort = Annotated[int | None, make_option("dashboard_port", EXECUTION_PANEL, if_unset="any")]
Cluster = Annotated[str | None, make_option("cluster", EXECUTION_PANEL, metavar="local|slurm|pbs")]
Scheduler = Annotated[str | None, make_option("scheduler", EXECUTION_PANEL, metavar="ADDRESS")]
Set = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Any key of a profile, such as max_jobs=40. VALUE is TOML or a bare string.",
        rich_help_panel=EXECUTION_PANEL,
    ),
]
DryRun = Annotated[
    bool | None,
    Option(
        "--dry-run",
        help="Show the job scripts and the estimated cost, and do nothing.",
        rich_help_panel=EXECUTION_PANEL,
    ),
]


def collect_arguments(context: Context) -> dict[str, Any]:
    """Return the arguments and options given in `context`, as keyword arguments of the command's Python function.

    Raises:
        InputError: A `--set` is malformed, or its key is also given elsewhere on the command line.
    """
    arguments = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    if arguments.pop("dry_run", None):
        # A forecast covers all the inputs, and the first iteration.
        arguments = {
            name: arguments[name] for name in arguments if name not in ("add", "metadata", "sites", "iterations")
        }
    for assignment in arguments.pop("settings", []):
        key, separator, text = assignment.partition("=")
        name = normalize_key(key)
        if not separator or name in {*arguments, "progress", "config"}:
            raise InputError(f"--set {assignment}", "must be KEY=VALUE, with a key that is not given twice")
        arguments[name] = _parse_value(text.strip(), assignment)
    return arguments


def _parse_value(text: str, assignment: str) -> Any:
    """Parse a TOML array or quoted string, and return any other `text` unchanged.

    Numbers and booleans are left to `Settings`, which converts them by the field's type: `account=1e5` stays text.
    """
    try:
        document = tomllib.loads(f"value = {text}")
    except tomllib.TOMLDecodeError as error:
        if text.startswith("[") and not _SHELL_TEST.match(text):
            raise InputError(f"--set {assignment}", f"VALUE is not a TOML array ({error})") from None
        return text
    return document["value"] if len(document) == 1 and isinstance(document["value"], str | list) else text
