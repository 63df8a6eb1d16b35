"""Register the commands. Their parameters have the Python API's names, and `collect_arguments` forwards them."""

from typing import Annotated

from typer import Exit, Option, Typer

import prefilter
from prefilter.cli import align, annotate, calibrate, cluster, dali, database, results, search, train

app = Typer(
    help="DALI searches of large structure databases, behind a calibrated prefilter.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback(invoke_without_command=True)
def _print_version(version: Annotated[bool, Option("--version", help="Show the version and exit.")] = False) -> None:
    if version:
        print(f"dali-prefilter {prefilter.__version__}")
        raise Exit


for module in search, align, results, dali, database, annotate, calibrate, train, cluster:
    for command in module.COMMANDS:
        app.command()(command)
