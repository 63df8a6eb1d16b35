"""The location and name of one structure."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from io import BufferedReader
from pathlib import Path
from typing import IO, Literal, NamedTuple

from prefilter.errors import InputError, PrefilterError
from prefilter.inputs import indexes, streams
from prefilter.inputs.decompression import EXTENSION_PATTERN, decompress_stream

ASTRAL_MULTI_CHAIN_NAME = re.compile(r"[deg]\d[a-z0-9]{3}\.[a-z0-9]")
"""The name of an ASTRAL domain that spans several chains."""

NOT_A_STRUCTURE = "its extension is not that of a structure file"

FOLDSEEK_COORDINATES = "_ca"

_EXTENSIONS = re.compile(rf"(?<=.)(\.(pdb\d*|ent|cif|mmcif|fcz|dat))?({EXTENSION_PATTERN})?$", re.IGNORECASE)
_COMPRESSION_EXTENSION = re.compile(rf"{EXTENSION_PATTERN}$", re.IGNORECASE)

Container = Literal["file", "tar", "tar.gz", "zip", "foldcomp", "foldseek", "shard"]
"""With "shard", a source is the row `offset` of the file `member` in a database or run. `ingest` reads those."""


class Source(NamedTuple):
    """A structure file, an archive member or a database record, small enough to send to a worker.

    A database recognizes imported sources by a hash of this tuple, so the order and values of its fields, including
    the text of skip reasons, are part of the stored format.
    """

    path: str
    name: str
    chain: str | None = None
    """The only chain to read, or None for all."""
    offset: int = 0
    size: int | None = None
    """The size of the member or record in bytes, or the expected length of a shard's row; None for a whole file."""
    skip_reason: str | None = None
    """Why the source is skipped without being read."""
    container: Container = "file"
    member: str = ""
    """The path within an archive, or the header in a Foldseek database."""
    extra: tuple[int, ...] = ()
    """A zip member's compressed size, method and CRC; the offset and size of a Foldseek sequence; those of each
    further piece of a Foldcomp chain; or the start and stop of each run of residues to read from a shard's row."""
    residues: str | None = None
    """The residue ranges to read, as the user wrote them; None for all."""
    min_plddt: float = 0
    file_signature: int = 0
    """Changes whenever the file at `path` does. 0 if the file was missing or unreadable when it was listed."""
    alternate_format_source: "Source | None" = None
    """A file of the same name in another format, which probably contains the same structure."""

    def __str__(self) -> str:
        entry_name = None
        if self.container != "file":
            entry_name = self.name if self.is_record else self.member
        return ":".join(part for part in (self.path, entry_name, self.chain, self.residues) if part is not None)

    @property
    def is_record(self) -> bool:
        """Whether the source is an entry of a database."""
        return self.container in ("foldcomp", "foldseek", "shard")

    @property
    def file_name(self) -> str:
        """The last component of the file's or member's path, or a record's name."""
        return self.name if self.is_record else (self.member or self.path).rpartition("/")[2]

    @property
    def record_ranges(self) -> list[tuple[int, int]]:
        """The offset and size of each piece of a Foldcomp chain."""
        return [(self.offset, self.size or 0), *zip(self.extra[::2], self.extra[1::2], strict=True)]

    def read_bytes(self, index_directory: str | None = None) -> bytes:
        """Read the whole decompressed content. The parameter and the exceptions are those of `open_stream`."""
        if not self.is_record:
            with self.open_stream(index_directory) as stream:
                return streams.scan_stream(stream)[0].read()
        with self._convert_errors():
            if self.container == "foldcomp":
                streams.check_size(sum(size for _, size in self.record_ranges))
                return b"".join([streams.read_range(self.path, offset, size) for offset, size in self.record_ranges])
            sequence = indexes.read_record(self.path, *self.extra)
            return sequence + indexes.read_record(self.path + FOLDSEEK_COORDINATES, self.offset, self.size or 0)

    @contextmanager
    def open_stream(self, index_directory: str | None = None) -> Iterator[IO[bytes]]:
        """Open a file or archive member as a seekable stream of its decompressed content.

        Args:
            index_directory: The directory with the seek indexes of gzipped archives, if any.

        Raises:
            InputError: The source is missing, damaged, too large or has a skip reason.
            PrefilterError: The file system failed on a file that was readable when it was listed.
        """
        with self._convert_errors(), self._open_container(index_directory) as file, decompress_stream(file) as stream:
            yield stream

    def _open_container(self, index_directory: str | None) -> AbstractContextManager[BufferedReader]:
        size = Path(self.path).stat().st_size if self.size is None else self.size
        streams.check_size(size)
        match self.container:
            case "tar":
                return streams.open_range(self.path, self.offset, size)
            case "tar.gz":
                return nullcontext(streams.open_gzip_range(self.path, self.offset, size, index_directory))
            case "zip":
                return streams.open_zip_member(self.path, self.offset, size, *self.extra)
            case _:
                return Path(self.path).open("rb")

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        if self.skip_reason:
            raise InputError(self, self.skip_reason)
        try:
            yield
        except streams.READ_ERRORS as error:
            reason = streams.describe_error(error)
            # If it were skipped, its shard would count as complete for as long as the file stays the same.
            if self.file_signature and streams.is_transient(error):
                advice = "check that every node can read it, and run the command again"
                raise PrefilterError(f"{self.path}: was listed, but cannot be read now ({reason}); {advice}") from None
            raise InputError(self, reason) from None


def strip_extensions(name: str) -> str:
    """Return a file name without its structure and compression extensions."""
    return _EXTENSIONS.sub("", name, count=1)


def has_structure_extension(name: str) -> bool:
    """Return whether a file name has the extension of a structure or, as in ASTRAL, none."""
    name = _COMPRESSION_EXTENSION.sub("", name)
    return strip_extensions(name) != name or "." not in name or bool(ASTRAL_MULTI_CHAIN_NAME.fullmatch(name))
