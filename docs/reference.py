"""Generate options.md from the command line, and api.md from the public functions. `make docs` runs this script."""

import inspect
import pkgutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import griffe
from typer.main import get_command

import prefilter
from prefilter.cli.app import app

DOCS_DIRECTORY = Path(__file__).parent

NOTICE = "<!-- `make docs` writes this page from the code. -->"

RESULT_CLASSES = (
    "prefilter.results.run.Run",
    "prefilter.api.align.AlignedPair",
    "dali_wrappers.alignment.Alignment",
    "dali_wrappers.chain.Chain",
    "prefilter.api.annotate.Annotations",
    "prefilter.api.compare.Comparison",
    "prefilter.api.matrix.Matrix",
    "prefilter.api.download.Download",
    "prefilter.api.dry_run.Forecast",
)

PARSER_OPTIONS = {"returns_multiple_items": False, "returns_named_value": False}
"""A `Returns:` or `Yields:` section is one description, with no name before it."""

COMMON_PARAMETERS = ("config", "progress", "options")
"""Parameters that `API_INTRODUCTION` describes once for all functions."""

OPTIONS_INTRODUCTION = """# Every option

The same as `dali-prefilter COMMAND --help`. [Commands](commands.md) has an overview, and the rules for settings."""

API_INTRODUCTION = """# The Python API

Each [command](commands.md) is a function of `prefilter`. They work from a notebook, and from a plain script with no
`__main__` guard. [`dali_wrappers`](aligner.md) is the aligner alone.

| In all functions | |
|---|---|
| `StrPath` | a string or a `Path`. A leading `~` is the home directory |
| `Inputs` | one [input](inputs.md) as a `StrPath`, or a list of them |
| `ChainInput`, `ChainInputs` | the same, or a `Chain` in place of any input. A `Run` or a database counts as its path |
| `config`, `**options` | a profile, and any of [its keys](commands.md#settings): `fnr=0.05`, `workers=4` |
| `progress` | is called with the stage and its completed and total counts. Without it, a notebook shows a bar |
| errors | `PrefilterError`, or its subclass `InputError` where a file or setting is invalid |
| messages | go to the logger `prefilter`. The level `INFO` shows the dashboard's address |

The examples use the packaged demo structures. Some read the `db` and `run` that this code writes:

```python
import prefilter
from prefilter.shipped import DEMO

prefilter.createdb(DEMO / "targets", "db")
prefilter.search(DEMO / "queries", "db", "run")
```"""

EXAMPLES = {
    "align": """
pair = prefilter.align(DEMO / "queries/1ldm_A.pdb.gz", "db:1emd_A")
print(pair.alignment.z, pair.alignment.rmsd, pair.alignment.lali)""",
    "align_pairs": """
with open("pairs.tsv", "w") as file:
    file.write("query\\ttarget\\n1emd_A\\t1b8p_A\\n")
print(prefilter.align_pairs("pairs.tsv", "db", "aligned.tsv")["z"])""",
    "annotate": """
annotations = prefilter.annotate(DEMO / "queries", "db", labels=DEMO / "labels.tsv", out="families")
print(annotations.calls[["query", "label", "probability"]])""",
    "calibrate": """
summary = prefilter.calibrate("check", splits=20)  # checks the shipped calibration
print(summary["check"])""",
    "compare": """
comparison = prefilter.compare(DEMO / "queries", "db", "comparison")
print(comparison.summary["recall"], comparison.lost)""",
    "createdb": """
database = prefilter.createdb(DEMO / "queries", "small-db")
print(len(database))""",
    "dali": """
paths = prefilter.dali(pdbfile1=DEMO / "targets/1emd_A.pdb.gz", pdbfile2=DEMO / "targets/1b8p_A.pdb.gz")
print(paths[0].read_text())""",
    "demo": """
print(prefilter.demo("demo").hits.head())""",
    "download": """
download = prefilter.download("scope40", "scope40")
prefilter.createdb(download.path, "scope40-db")""",
    "dry_run": """
print(prefilter.dry_run("db", "next-run", DEMO / "queries").total.cpu_hours)""",
    "export": """
prefilter.export("run", ["m8", "pymol"], top=10)""",
    "extract": """
print(prefilter.extract("db", ["1emd_A", "1b8p_A:20-160"], "entries"))""",
    "filter": """
strong = prefilter.filter("run", "z >= 20 and not identical", "strong")
print(strong.hits[["query", "target", "z"]])""",
    "info": """
for chain in prefilter.info("db"):
    print(chain.id, len(chain))""",
    "init": """
profile, *job_scripts = prefilter.init("slurm", "cluster")""",
    "matrix": """
print(prefilter.matrix(DEMO / "queries", "matrix").newick)""",
    "report": """
print(prefilter.report("run"))""",
    "search": """
run = prefilter.search(DEMO / "queries", "db", "strong-hits", fnr=0.05, min_z=4)
print(run.hits[["query", "target", "z", "rmsd"]])""",
    "status": """
print(prefilter.status("run")["state"])""",
    "train": """
prefilter.train("structures", labels="labels.tsv", out="model")""",
    "verify": """
print(len(prefilter.verify("db")), "files match their checksums")""",
}


def format_table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    """Format a Markdown table, with each cell on one line."""
    escaped_rows = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *escaped_rows])


def describe_option(option: Any) -> tuple[str, str, str]:
    """Return the spelling, the default and the help of a Typer option or argument."""
    help_text = option.help or ""
    if option.param_type_name == "argument":
        return f"`{option.metavar}`", "required" if option.required else "", help_text
    if isinstance(option.show_default, str):
        default = option.show_default
    elif option.required:
        default = "required"
    elif option.is_flag:
        default = "on" if option.default else ""
    else:
        default = "" if option.default is None else str(option.default)
    placeholder = "" if option.is_flag else f" {option.metavar or option.name.upper()}"
    return f"`{', '.join(option.opts + option.secondary_opts)}{placeholder}`", default, help_text


def generate_options_page() -> Iterator[str]:
    """Yield the paragraphs of options.md. An option that a command shares with `search` is described there alone."""
    group: Any = get_command(app)
    search_flags = {
        describe_option(option): option.opts[0] for option in group.commands["search"].params if option.rich_help_panel
    }
    yield OPTIONS_INTRODUCTION
    for name, command in group.commands.items():
        rows = [describe_option(option) for option in command.params]
        shared_rows = [] if name == "search" else [row for row in rows if row in search_flags]
        yield f"## `{name}`\n\n{command.help}"
        yield format_table(
            ["Argument or option", "Default", "Meaning"], [row for row in rows if row not in shared_rows]
        )
        if shared_rows:
            yield f"As in [`search`](#search): {', '.join(f'`{search_flags[row]}`' for row in shared_rows)}."


def get_section_items(definition: griffe.Object, kind: str) -> list[Any]:
    """Return the items of the docstring sections of one `kind`, such as `parameters` or `raises`."""
    sections = definition.docstring.parse("google", warnings=False, **PARSER_OPTIONS) if definition.docstring else []
    values = [section.value for section in sections if section.kind.value == kind]
    return values if kind == "text" else [item for items in values for item in items]


def format_type(annotation: object) -> str:
    """Format an annotation as it is written in the source, without the quotes of a forward reference."""
    return "`" + str(annotation).strip("'") + "`"


def format_call(function: griffe.Function) -> str:
    """Format the name and parameters of `function`, with the values of its defaults and without types."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(pkgutil.resolve_name(function.path)).parameters.values()
        if parameter.name != "self"
    ]
    return f"{function.name}{inspect.Signature(parameters)}"


def describe_function(function: griffe.Function) -> Iterator[str]:
    """Yield the paragraphs for a public function."""
    yield f"### `{function.name}`"
    yield f"`{format_call(function)} -> {function.returns}`"
    yield from get_section_items(function, "text")
    descriptions = {item.name: item.description for item in get_section_items(function, "parameters")}
    yield format_table(
        ["Parameter", "Type", "Meaning"],
        [
            (f"`{parameter.name}`", format_type(parameter.annotation), descriptions.get(parameter.name, ""))
            for parameter in function.parameters
            if parameter.name not in COMMON_PARAMETERS
        ],
    )
    for kind in "returns", "yields":
        for item in get_section_items(function, kind):
            yield f"{kind.capitalize()}: {item.description}"
    for item in get_section_items(function, "raises"):
        yield f"Raises `{item.annotation}`: {item.description}"
    yield f"```python{EXAMPLES[function.name]}\n```"


def describe_class(result_class: griffe.Class) -> Iterator[str]:
    """Yield the paragraphs for a result class: its fields, properties and methods."""
    yield f"### `{result_class.name}`"
    yield from get_section_items(result_class, "text")
    field_descriptions = {item.name: item.description for item in get_section_items(result_class, "attributes")}
    rows = []
    for name, member in result_class.members.items():
        if name.startswith("_"):
            continue
        text = field_descriptions.get(name) or " ".join(get_section_items(member, "text"))
        if member.is_function:
            parameters = [f"`{item.name}`: {item.description}" for item in get_section_items(member, "parameters")]
            rows.append((f"`{format_call(member)}`", format_type(member.returns), " ".join([text, *parameters])))
        else:
            rows.append((f"`{name}`", format_type(member.annotation), text))
    yield format_table(["Member", "Type", "Meaning"], rows)


def generate_api_page() -> Iterator[str]:
    """Yield the paragraphs of api.md."""
    loader = griffe.GriffeLoader(search_paths=[DOCS_DIRECTORY.parent])
    loader.load("prefilter")
    loader.load("dali_wrappers")
    yield API_INTRODUCTION
    yield "## Functions"
    for name in prefilter.__all__:
        if name.islower():
            yield from describe_function(loader.modules_collection[f"prefilter.api.{name}.{name}"])
    yield "## Results"
    for path in RESULT_CLASSES:
        yield from describe_class(loader.modules_collection[path])


PAGE_GENERATORS = {"options.md": generate_options_page, "api.md": generate_api_page}


def render_page(name: str) -> str:
    """Return the Markdown of the page `name`."""
    return "\n\n".join([NOTICE, *PAGE_GENERATORS[name]()]) + "\n"


if __name__ == "__main__":
    for page_name in PAGE_GENERATORS:
        (DOCS_DIRECTORY / page_name).write_text(render_page(page_name), encoding="utf-8")
