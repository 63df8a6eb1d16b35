"""Viewer scripts that open the superposed mmCIF files beside them. They contain file stems, and never ids."""

from collections.abc import Sequence
from itertools import cycle

from prefilter.outputs.coordinates import Model

VISIBLE_HIT_COUNT = 3
"""The number of hits that are visible when a script has run."""

_QUERY_COLOR = "2b6cb0"
_HIT_COLORS = ("dd6b20", "2f855a", "805ad5", "d69e2e", "c53030", "319795")


def format_pymol_script(models: Sequence[Model]) -> str:
    """Return a PyMOL script that loads `models`, the query first, and colors their aligned residues."""
    lines = ["python", "import os.path", "directory = os.path.dirname(__script__)"]
    for index, (model, color) in enumerate(_assign_colors(models)):
        name = model.name
        selection = "+".join(model.aligned_labels).replace("-", "\\\\-")
        lines += [
            f'cmd.delete("{name}")',
            f'cmd.load(os.path.join(directory, "{name}.cif"), "{name}")',
            f'cmd.show_as("cartoon", "{name}")',
            f'cmd.set("cartoon_trace_atoms", {int(model.is_ca_only)}, "{name}")',
            f'cmd.color("grey80", "{name}")',
            f'cmd.color("0x{color}", "{name} and resi {selection}")',
        ]
        if index > VISIBLE_HIT_COUNT:
            lines.append(f'cmd.disable("{name}")')
    return "\n".join([*lines, 'cmd.orient("query")', "python end", ""])


def format_chimerax_script(models: Sequence[Model]) -> str:
    """Return a ChimeraX script that opens `models`, the query first. ChimeraX runs it in the script's directory."""
    lines = []
    for index, (model, color) in enumerate(_assign_colors(models)):
        lines += [f"open {model.name}.cif name {model.name}", f"color last-opened #{color}"]
        if index > VISIBLE_HIT_COUNT:
            lines.append("hide last-opened models")
    return "\n".join([*lines, "view", ""])


def _assign_colors(models: Sequence[Model]) -> list[tuple[Model, str]]:
    return [(models[0], _QUERY_COLOR), *zip(models[1:], cycle(_HIT_COLORS))]
