"""Tables that users type or export from a spreadsheet: pair lists, labels, and lists of ids and paths."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from prefilter.errors import InputError
from prefilter.inputs import streams
from prefilter.inputs.decompression import decompress_stream
from prefilter.inputs.encoding import decode_stream, has_undecodable_bytes
from prefilter.storage.files import StrPath
from prefilter.storage.tsv import unescape_formula

_DELIMITERS = "\t,; "
_MAX_HEADER_LINE = 1000
_CODE_FENCE = "```"  # It surrounds a table that was copied from Markdown.


class _Header(NamedTuple):
    line_index: int
    """-1 for a header that is not in the file."""
    delimiter: str


def read_text(path: StrPath) -> str:
    """Return the content of a UTF-8 file, without a byte-order mark and with normalized line endings."""
    return "".join(_read_lines(path))


def read_cells(path: StrPath, separators: str = "") -> Iterator[tuple[int, list[str]]]:
    """Stream a table that needs no header, skipping blank lines and comments.

    Args:
        path: The file.
        separators: Candidate delimiters. Each line is split at the first of them that it contains, or else at tabs.

    Yields:
        The line number and the cells, without trailing empty cells.
    """
    return _split_lines(path, _read_lines(path), separators)


def read_list(path: StrPath, column_names: Sequence[str]) -> Iterator[tuple[int, Sequence[str]]]:
    """Stream a list of items, which may contain spaces and, outside a `.csv` file, commas.

    Args:
        path: The file.
        column_names: If a header has one of these columns, only the first such column is read.

    Yields:
        The line number and the cells.
    """
    head, lines = _peek_lines(path)
    for name in column_names:
        header = _find_header(path, head, [name])
        if header and header.delimiter in head[header.line_index].replace(" ", ""):
            return _read_rows(path, lines, header, [name], skip_comments=True)
    separators = "\t,;" if Path(path).suffix.lower() == ".csv" else "\t"
    # A column name alone is a header only if nothing but titles precede it. Later it is an item, such as `target`.
    header_line_number = 0
    for line_number, cells in _split_lines(path, head, separators):
        if " " not in cells[0]:
            if cells[0].lower() in column_names:
                header_line_number = line_number
            break
    return (row for row in _split_lines(path, lines, separators) if row[0] > header_line_number)


def read_id_list(path: StrPath) -> dict[str, int]:
    """Return the line number of each id in a file with one id per line, or a table with a column `id` or `target`.

    Raises:
        InputError: The file lists no id, or has several columns and no such header.
    """
    line_numbers: dict[str, int] = {}
    for line_number, (name, *other_cells) in read_list(path, ["id", "target"]):
        if other_cells:
            raise InputError(path, f"line {line_number} has several cells; write one id per line, or add an id header")
        line_numbers.setdefault(name, line_number)
    line_numbers.pop("", None)
    if not line_numbers:
        raise InputError(path, "lists no ids")
    return line_numbers


def read_table(path: StrPath, columns: Sequence[str]) -> dict[int, tuple[str, ...]]:
    """Read a table with a header. Blank rows and lines above the header are ignored.

    Args:
        path: The file.
        columns: The lowercase names of the columns to read.

    Returns:
        The cells of those columns in each row, by line number.

    Raises:
        InputError: The header is missing, there are no rows, or a row is malformed.
    """
    head, lines = _peek_lines(path)
    header = _find_header(path, head, columns)
    if not header:
        raise InputError(path, f"needs a header line with the columns {' and '.join(columns)}")
    rows = dict(_read_rows(path, lines, header, columns))
    if not rows:
        raise InputError(path, "has no rows under its header")
    return rows


def stream_table(
    path: StrPath, key_names: Sequence[str], default_header: Sequence[str] = ()
) -> tuple[list[str], Iterator[tuple[int, tuple[str, ...]]]]:
    """Stream all named columns of a table.

    Args:
        path: The file.
        key_names: The lowercase names that the key column may have, in order of preference.
        default_header: The columns of a tab-separated table that has no header. They include a key.

    Returns:
        The lowercase column names, with the key first; and the line number and those cells of each row.

    Raises:
        InputError: There is no header. Iterating raises it if a row is malformed.
    """
    head, lines = _peek_lines(path)
    headers = [header for header in (_find_header(path, head, [name]) for name in key_names) if header]
    if headers:
        # A name such as `Gene ID` contains a key's name as a word, so a header with another delimiter is preferred.
        header = min(headers, key=lambda header: (header.delimiter == " ", header.line_index))
        names = _parse_names(path, head, header)
    elif default_header:
        header = _Header(-1, "\t")
        names = list(default_header)
        lines = chain(["\t".join(names)], lines)
    else:
        raise InputError(path, f"needs a header line with a column named {key_names[0]}")
    key_name = next(name for name in key_names if name in names)
    columns = [key_name, *(name for name in names if name not in ("", key_name))]
    return columns, _read_rows(path, lines, header, columns, skip_comments=True)


def _parse_names(path: StrPath, head: list[str], header: _Header) -> list[str]:
    _, names = next(_parse_csv(path, head[header.line_index :], header.delimiter, header.line_index))
    return [name.lower() for name in names]


def _split_lines(path: StrPath, lines: Iterable[str], separators: str) -> Iterator[tuple[int, list[str]]]:
    for line_number, line in enumerate(map(str.strip, lines), start=1):
        if line.startswith("#"):
            continue
        delimiter = next((separator for separator in separators if separator in line), "\t")
        if '"' in line:
            _, cells = next(_parse_csv(path, [line], delimiter, line_number - 1))
        else:
            cells = line.split(delimiter)
        cells = [cell.strip() for cell in cells if cell or delimiter != " "]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield line_number, [unescape_formula(cell) if cell.startswith("'") else cell for cell in cells]


def _read_rows(
    path: StrPath, lines: Iterable[str], header: _Header, columns: Sequence[str], *, skip_comments: bool = False
) -> Iterator[tuple[int, tuple[str, ...]]]:
    records = _parse_csv(path, islice(lines, max(header.line_index, 0), None), header.delimiter, header.line_index)
    line_number, names = next(records)
    names = [name.lower() for name in names]
    for column in columns:
        if names.count(column) > 1:
            raise InputError(path, f"line {line_number} has two columns named {column}")
    column_indices = [names.index(column) for column in columns]
    for line_number, cells in records:
        if not any(cells) or (skip_comments and cells[0].startswith("#")):
            continue
        if any(cells[len(names) :]):
            raise InputError(path, f"line {line_number} has more cells than the header")
        for index, cell in enumerate(cells):
            # Two stray quotes in one column merge the rows between them into one cell.
            if "\n" in cell and cell.rpartition("\n")[2].count(header.delimiter) >= max(1, index, *column_indices):
                reason = f"a quoted cell that ends in line {line_number} seems to contain rows; check its quotes"
                raise InputError(path, reason)
        yield (
            line_number,
            tuple(unescape_formula(cells[index]) if index < len(cells) else "" for index in column_indices),
        )


def _peek_lines(path: StrPath) -> tuple[list[str], Iterator[str]]:
    """Return the lines that may contain a header, and all lines. The file is opened once, since it may be a pipe."""
    lines = _read_lines(path)
    head = list(islice(lines, _MAX_HEADER_LINE))
    return head, chain(head, lines)


def _read_lines(path: StrPath) -> Iterator[str]:
    try:
        with Path(path).open("rb") as raw_file, decompress_stream(raw_file) as stream, decode_stream(stream) as file:
            for line_number, line in enumerate(file, start=1):
                if has_undecodable_bytes(line):
                    raise InputError(path, f"is not UTF-8 text (line {line_number}); save it as UTF-8")
                yield "\n" if line.startswith(_CODE_FENCE) else line
    except InputError:
        raise
    except streams.READ_ERRORS as error:
        raise InputError(path, streams.describe_error(error)) from None


def _parse_csv(
    path: StrPath, lines: Iterable[str], delimiter: str, line_offset: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of each row's last line, and its cells. `line_offset` lines precede `lines` in the file."""
    if delimiter == " ":
        lines = (line.replace("\t", " ") for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = line_offset
    try:
        for cells in reader:
            line_number = line_offset + reader.line_num
            yield line_number, [cell.strip() for cell in cells]
    except csv.Error as error:
        reason = f"a quote is not closed at the end of its cell ({error})"
        raise InputError(path, f"line {line_number + 1}: {reason}") from None


def _find_header(path: StrPath, head: list[str], columns: Sequence[str]) -> _Header | None:
    """Comments and titles may name the columns too, so comments rank last and space-separated lines by length."""
    candidates = []
    for line_index, line in enumerate(head):
        is_comment = line.lstrip().startswith("#")
        for delimiter in _DELIMITERS.strip(" ") if is_comment else _DELIMITERS:
            with suppress(InputError):
                _, cells = next(_parse_csv(path, head[line_index:], delimiter, line_index))
                if set(columns) <= {cell.lower() for cell in cells}:
                    word_count = len(cells) if delimiter == " " else 0
                    candidates.append((is_comment, word_count, _Header(line_index, delimiter)))
    return min(candidates)[2] if candidates else None
