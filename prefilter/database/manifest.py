"""A database directory, as `manifest.json` describes it. Files that the manifest does not list are not part of it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from prefilter import __version__
from prefilter.errors import InputError
from prefilter.storage import parquet
from prefilter.storage.files import KEY_DIGITS, StrPath, compute_cache_key, delete_unlisted_files, write_json
from prefilter.storage.output_directory import DATABASE_DIRECTORY_TYPE, is_database_directory

DATABASE_TYPE = DATABASE_DIRECTORY_TYPE
FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"

SHARD_SIZE = 1000
"""The number of files or records that are imported into one shard."""

TOKENS_PREFIX = "tokens:"
"""Features whose fingerprint starts with this are stored in `tokens/`, and all others in `vectors/`."""

# In a database of few shards, each shard's features are split into parts, so that every worker gets a task.
_MAX_SHARDS_TO_SPLIT = 32
_PART_SIZE = 100

_IDENTITY_PREFIX = "entries-"
"""Distinguishes the output of `compute_identity` from the per-shard hash that release 0.1.0 stored."""


class Shard(NamedTuple):
    """One Parquet file of prepared chains."""

    key: str
    """The file's stem: a hash of what it was made from."""
    checksum: str
    """Of the file's content. It is part of the name of every file derived from the shard."""
    entry_count: int
    part_size: int | None = None
    """The number of entries in each of its feature files. It is fixed when the shard is first saved."""


class StoredFeature(NamedTuple):
    """The files that one feature extractor has written."""

    name: str
    """The value of `--embedder` or `--token-model`."""
    files: dict[str, str]
    """Checksums by file name."""


class FeatureFile(NamedTuple):
    """A file that holds the features of consecutive rows of one shard."""

    path: Path
    rows: range


@dataclass(frozen=True)
class Database:
    """Shards of prepared chains, and the features derived from them."""

    folder: Path
    shards: list[Shard]
    inputs: list[str]
    skipped_count: int
    """The number of files and chains in `skipped.tsv`."""
    preprocessing_version: int
    """The version of the method that assigned secondary structure and units."""
    empty_shards: list[Shard] = field(default_factory=list)
    """Shards with no entries, which only list skipped sources."""
    features: dict[str, StoredFeature] = field(default_factory=dict)
    """By the extractor's fingerprint."""
    sources: str | None = None
    """The checksum, and stem, of the file that lists the sources of each shard."""
    min_plddt: float = 0
    with_plddt: int = 0
    """The number of entries to which `min_plddt` was applied."""
    external_feature_directories: Mapping[str, Path] = field(default_factory=dict)
    """By fingerprint, the directories of features that one command computed outside `folder`. Never saved."""
    metadata: str | None = None
    """The checksum, and stem, of the file with the users' columns for each entry."""

    def __len__(self) -> int:
        return sum(shard.entry_count for shard in self.shards)

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def all_shards(self) -> list[Shard]:
        return self.shards + self.empty_shards

    @classmethod
    def open(cls, folder: StrPath) -> Self:
        """Read the manifest in `folder`. Raises `InputError` if it is missing, damaged or of another format."""
        path = Path(folder).absolute() / MANIFEST_FILE
        if not path.exists():
            if is_database_directory(folder):
                raise InputError(folder, "the database is not finished; run createdb again")
            raise InputError(folder, "is not a database folder")
        try:
            manifest = json.loads(path.read_bytes())
            version = manifest["format"]
            if version == FORMAT_VERSION:
                return cls._from_manifest(path.parent, manifest)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(path, f"is damaged ({error!r}); delete it and run createdb again") from None
        release = manifest.get("written_by", "of another version")
        raise InputError(
            folder,
            f"is in database format {version}, from dali-prefilter {release}; this is {__version__}, which reads"
            f" format {FORMAT_VERSION}, so upgrade it",
        )

    @classmethod
    def _from_manifest(cls, directory: Path, manifest: dict[str, Any]) -> Self:
        content = manifest["content"]
        if compute_cache_key(content) != manifest["checksum"]:
            raise ValueError("its checksum does not match")
        return cls(
            folder=directory,
            shards=list(map(_deserialize_shard, content["shards"])),
            inputs=content["inputs"],
            skipped_count=content["skipped"],
            preprocessing_version=manifest["anatomy"],
            empty_shards=list(map(_deserialize_shard, content["empty_shards"])),
            features={
                fingerprint: StoredFeature(stored["name"], stored["files"])
                for fingerprint, stored in content["embeddings"].items()
            },
            sources=content["sources"],
            min_plddt=content["min_plddt"],
            with_plddt=content["with_plddt"],
            metadata=content.get("metadata"),
        )

    def write_manifest(self) -> None:
        """Replace `manifest.json` atomically. Until then the directory holds the previous database, complete."""
        content = {
            "inputs": self.inputs,
            "skipped": self.skipped_count,
            "min_plddt": self.min_plddt,
            "with_plddt": self.with_plddt,
            "sources": self.sources,
            "shards": list(map(_serialize_shard, self.shards)),
            "empty_shards": list(map(_serialize_shard, self.empty_shards)),
            "embeddings": {
                fingerprint: {"name": feature.name, "files": feature.files}
                for fingerprint, feature in self.features.items()
            },
        }
        if self.metadata:
            content["metadata"] = self.metadata
        manifest = {
            "format": FORMAT_VERSION,
            "written_by": __version__,
            "anatomy": self.preprocessing_version,
            "entries": len(self),
            "checksum": compute_cache_key(content),
            "content": content,
        }
        write_json(self.folder / MANIFEST_FILE, manifest)

    def compute_identity(self) -> str:
        """Hash the set of (id, sequence) pairs. The result depends on neither their order nor the sharding."""
        total = 0
        for shard in self.shards:
            columns = self._read_sequences(shard)
            for entry_id, sequence in zip(columns["id"], columns["sequence"], strict=True):
                total += int.from_bytes(hashlib.sha256(f"{entry_id}\n{sequence}".encode()).digest())
        return f"{_IDENTITY_PREFIX}{total % 16**KEY_DIGITS:0{KEY_DIGITS}x}"

    def matches_identity(self, identity: str) -> bool:
        """Return whether `identity`, as a calibration stores it, is that of this database."""
        if identity.startswith(_IDENTITY_PREFIX):
            return identity == self.compute_identity()
        return identity == compute_cache_key([compute_cache_key(self._read_sequences(shard)) for shard in self.shards])

    def _read_sequences(self, shard: Shard) -> dict[str, list[str]]:
        return parquet.read_table(self.get_shard_path(shard), ["id", "sequence"]).to_pydict()

    def delete_stale_files(self) -> None:
        """Delete the files of an earlier state of the database, or of an interrupted command."""
        delete_unlisted_files(self.folder / "shards", {shard.key for shard in self.all_shards})
        delete_unlisted_files(self.folder / "sources", {self.sources or ""})
        delete_unlisted_files(self.folder / "metadata", {self.metadata or ""}, ".arrow")
        for name in ("vectors", "tokens"):
            delete_unlisted_files(self.folder / name, {shard.checksum for shard in self.shards})

    def get_checksums(self) -> dict[Path, str]:
        """Return the expected checksum of each file of the database."""
        checksums = {self.get_shard_path(shard): shard.checksum for shard in self.all_shards}
        for fingerprint, feature in self.features.items():
            directory = self._get_feature_directory(fingerprint)
            checksums |= {directory / name: checksum for name, checksum in feature.files.items()}
        if self.sources:
            checksums[build_sources_path(self.folder, self.sources)] = self.sources
        if self.metadata:
            checksums[build_metadata_path(self.folder, self.metadata)] = self.metadata
        return checksums

    def get_shard_path(self, shard: Shard) -> Path:
        """Return the path of the Parquet file of `shard`."""
        return build_shard_path(self.folder, shard.key)

    def get_part_size(self, shard: Shard) -> int:
        """Return the number of entries in each feature file of `shard`."""
        if shard.part_size:
            return shard.part_size
        return _PART_SIZE if len(self.shards) <= _MAX_SHARDS_TO_SPLIT else shard.entry_count

    def get_feature_files(self, shard: Shard, fingerprint: str) -> list[FeatureFile]:
        """List, in row order, the files of `shard` from the extractor with `fingerprint`. They may not exist yet."""
        directory = self._get_feature_directory(fingerprint)
        part_size = self.get_part_size(shard)
        files = []
        for start in range(0, shard.entry_count, part_size):
            stop = min(start + part_size, shard.entry_count)
            name = f"{shard.checksum}-{compute_cache_key(fingerprint, start, stop)}.parquet"
            files.append(FeatureFile(directory / name, range(start, stop)))
        return files

    def get_feature_paths(self, shard: Shard, fingerprint: str) -> list[Path]:
        """Return the paths of `get_feature_files(shard, fingerprint)`."""
        return [file.path for file in self.get_feature_files(shard, fingerprint)]

    def count_entries_with_features(self, fingerprint: str) -> int:
        """Count the entries that have features from the extractor with `fingerprint`."""
        # One directory listing costs a network file system far less than a `stat` for each file.
        names = {path.name for path in self._get_feature_directory(fingerprint).glob("*.parquet")}
        files = (file for shard in self.shards for file in self.get_feature_files(shard, fingerprint))
        return sum(len(file.rows) for file in files if file.path.name in names)

    def _get_feature_directory(self, fingerprint: str) -> Path:
        if fingerprint in self.external_feature_directories:
            return self.external_feature_directories[fingerprint]
        return self.folder / ("tokens" if fingerprint.startswith(TOKENS_PREFIX) else "vectors")


def build_shard_path(directory: Path, shard_key: str) -> Path:
    """Return the path of the shard with `shard_key` in the database at `directory`."""
    return directory / "shards" / f"{shard_key}.parquet"


def build_sources_path(directory: Path, stem: str) -> Path:
    """Return the path of the sources file named `stem` in the database at `directory`."""
    return directory / "sources" / f"{stem}.parquet"


def build_metadata_path(directory: Path, stem: str) -> Path:
    """Return the path of the metadata file named `stem` in the database at `directory`."""
    return directory / "metadata" / f"{stem}.arrow"


def _serialize_shard(shard: Shard) -> dict[str, Any]:
    return {"key": shard.key, "digest": shard.checksum, "entries": shard.entry_count, "part": shard.part_size}


def _deserialize_shard(stored: dict[str, Any]) -> Shard:
    return Shard(stored["key"], stored["digest"], stored["entries"], stored["part"])
