"""The settings of a command: the defaults, overridden by a profile, overridden by the options given.

`--help` imports this module for the descriptions and defaults, so its top level must not import NumPy.
"""

import difflib
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, field_validator

import dali_wrappers
from dali_wrappers import HIT_Z
from prefilter.cluster.settings import CASE_INSENSITIVE, ClusterSettings
from prefilter.errors import InputError, PrefilterError
from prefilter.resources import CALIBRATIONS
from prefilter.storage.files import StrPath
from prefilter.storage.user_paths import expand_home

if TYPE_CHECKING:
    from dali_wrappers import DaliLiteEngine, Engine
    from prefilter.embedders import Embedder
    from prefilter.tokens.model import TokenModel

UserPath = Annotated[Path, AfterValidator(expand_home)]
NameOrPath = Annotated[str, BeforeValidator(str), AfterValidator(expand_home)]

DEFAULT_TOKEN_MODEL = "tokens"


class Settings(ClusterSettings):
    """The keys of a profile. Each description is also the help of the option with the same name."""

    min_plddt: float = Field(default=0, ge=0, le=100, description="Leave out predicted residues under this pLDDT.")
    id_table: UserPath | None = Field(default=None, description="Snakedali's names for .dat files.")

    fnr: float = Field(default=0.01, ge=0, lt=1, description="Mean fraction of true hits that may be dropped.")
    target_z: float = Field(default=4.0, ge=HIT_Z, description="The Z from which a hit is a true hit.")
    audit: float = Field(default=0.2, ge=0, le=1, description="The audit's maximum cost, as a fraction of the search.")
    seed: int = Field(default=0, description="The seed of the random samples.")
    calibration: UserPath | None = Field(default=None, description="dali-hits, scope-family or calibrate's output.")
    embedder: NameOrPath = Field(
        default="graph", description="graph, esm2, the output of train, a file of vectors or Protein-Vec's directory."
    )
    token_model: NameOrPath = Field(
        default=DEFAULT_TOKEN_MODEL, description="The token filter's model: tokens, or the path of trained weights."
    )
    exhaustive: bool = Field(default=False, description="Align every pair.")

    engine: Annotated[Literal["native", "dalilite"], CASE_INSENSITIVE] = Field(
        default="native", description="The aligner."
    )
    thorough: bool = Field(
        default=False, description="Turn off the aligner's early exits, and the triage for DaliLite."
    )
    two_way: bool = Field(default=False, description="Run DaliLite in both directions.")
    dalilite_bin: UserPath | None = Field(default=None, description="DaliLite's bin directory.")
    dalilite_timeout: float | None = Field(default=None, gt=0, description="The timeout of one DaliLite call.")
    min_z: float = Field(default=HIT_Z, description="The lowest Z that is listed.")
    max_hits: int | None = Field(default=None, ge=1, description="The maximum number of a query's hits in hits.tsv.")
    top: int | None = Field(
        default=None,
        ge=1,
        description="List only each query's N best hits, and stop aligning once the rest is unlikely to beat them.",
    )
    rank_by: Annotated[Literal["z", "probability"], CASE_INSENSITIVE] = Field(
        default="z", description="The order of a query's hits: by Z, or by the probability of a shared superfamily."
    )
    max_alignments: int = Field(
        default=1, ge=1, le=100, description="List up to N non-overlapping matches in one target, each as a row."
    )
    circular: bool = Field(default=False, description="Also align circular permutations of the query.")
    iteration_z: float = Field(default=8, ge=HIT_Z, description="The Z from which --iterations searches from a hit.")
    iteration_queries: int = Field(
        default=20, ge=1, description="The maximum number of one query's hits that an iteration searches from."
    )
    batch_size: int = Field(default=1000, ge=1, description="The maximum number of targets in a task.")

    @field_validator("min_plddt")
    @classmethod
    def _check_percentage(cls, min_plddt: float) -> float:
        if 0 < min_plddt <= 1:
            raise ValueError("pLDDT runs from 0 to 100, whatever scale the files use")
        return min_plddt

    @classmethod
    def load(cls, config: StrPath | None = None, **options: Any) -> Self:
        """Combine the defaults, a profile and options, and check that the requested device exists.

        Args:
            config: A TOML profile.
            **options: Settings that override the profile. An option that is None is ignored.

        Raises:
            InputError: The profile cannot be read, or a setting is unknown or invalid.
        """
        profile = {} if config is None else _read_profile(config)
        cls._validate_values(profile, source=config)
        overrides = {name: value for name, value in options.items() if value is not None}
        settings = cls._validate_values(profile | overrides, source="options")
        settings.check_device()
        return settings

    @classmethod
    def _validate_values(cls, values: dict[str, Any], *, source: object) -> Self:
        try:
            return cls(**values)
        except ValidationError as errors:
            error = errors.errors()[0]
        name = str(error["loc"][0])
        if error["type"] == "extra_forbidden":
            matches = difflib.get_close_matches(name, cls.model_fields, n=1)
            hint = f"; did you mean {matches[0]}?" if matches else ""
            raise InputError(source, f"unknown setting {name}{hint}")
        raise InputError(source, f"{name} = {error['input']!r}: {error['msg'].removeprefix('Value error, ')}")

    @property
    def engine_name(self) -> str:
        """The engine and its direction, as a run or a calibration records them."""
        return f"{self.engine} two-way" if self.two_way else self.engine

    @property
    def reader_options(self) -> dict[str, Any]:
        """The keyword arguments of the functions that read structure files."""
        return {"min_plddt": self.min_plddt, "id_table": self.id_table}

    def make_embedder(self) -> "Embedder":
        """Open the embedder that `embedder` names."""
        from prefilter.embedders import open_embedder

        return open_embedder(self.embedder)

    def make_token_model(self) -> "TokenModel":
        """Open the token model that `token_model` names."""
        from prefilter.tokens.model import open_token_model

        return open_token_model(self.token_model)

    def make_engine(self, work_directory: Path | None = None, *, thorough: bool = False) -> "Engine":
        """Create the alignment engine.

        Args:
            work_directory: A directory in which DaliLite may cache imported chains between tasks.
            thorough: Turn off the native engine's early exits, whatever the setting `thorough` is.
        """
        if self.engine == "native":
            if self.two_way:
                raise PrefilterError("--two-way is for --engine dalilite")
            return dali_wrappers.NativeEngine(
                thorough=thorough or self.thorough, circular=self.circular, max_alignments=self.max_alignments
            )
        if self.circular or self.max_alignments > 1:
            raise PrefilterError("--circular and --max-alignments are for --engine native")
        return self.make_dalilite_engine(work_directory)

    def make_dalilite_engine(self, work_directory: Path | None = None) -> "DaliLiteEngine":
        """Create the DaliLite engine, which caches imported chains in `work_directory` if that is given."""
        timeout = {} if self.dalilite_timeout is None else {"timeout": self.dalilite_timeout}
        bin_directory = self.dalilite_bin.absolute() if self.dalilite_bin else None
        cache_directory = work_directory / "dalilite" if work_directory else None
        return dali_wrappers.DaliLiteEngine(bin_directory, two_way=self.two_way, cache=cache_directory, **timeout)


class LabelSettings(Settings):
    """The settings of label transfer. docs/annotate.md explains them."""

    fdr: float = Field(default=0.1, gt=0, lt=1, description="The fraction of labels that may be wrong.")
    confidence: float = Field(default=0.9, gt=0, lt=1, description="The probability that --fdr holds.")
    max_loss: float | None = Field(
        default=None, gt=0, description="Instead of --fdr: give as many levels as this mean loss allows."
    )
    match: Annotated[Literal["exact", "partial"], CASE_INSENSITIVE] = Field(
        default="exact", description="Must all of an entry's labels match, or one?"
    )
    level: int | None = Field(default=None, ge=1, description="Truncate the labels to this many levels.")
    evidence: Annotated[Literal["combined", "z", "embedding"], CASE_INSENSITIVE] | None = Field(
        default=None, description="The score that is calibrated."
    )
    candidates: int = Field(default=100, ge=1, description="The number of nearest entries that count for a query.")
    sample: int = Field(default=2000, ge=2, description="The maximum number of entries to calibrate on.")
    hide_identity: float = Field(
        default=40, ge=20, le=100, description="Hide homologs from this % identity when calibrating."
    )


def normalize_key(key: str) -> str:
    """Return the setting name for a `key` in any letter case, with hyphens or underscores."""
    return key.strip().lower().replace("-", "_")


def _read_profile(path: StrPath) -> dict[str, Any]:
    """Read a TOML profile. A relative path in it is resolved against the profile's directory."""
    from prefilter.embedders import EMBEDDERS
    from prefilter.inputs.tables import read_text

    try:
        document = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(path, f"is not TOML ({error})") from None
    profile: dict[str, Any] = {}
    for key, value in document.items():
        name = normalize_key(key)
        if name in profile:
            raise InputError(path, f"sets {name} twice")
        profile[name] = value
    reserved_names_by_path_setting = {
        "calibration": CALIBRATIONS,
        "embedder": EMBEDDERS,
        "token_model": [DEFAULT_TOKEN_MODEL],
        "dalilite_bin": [],
        "id_table": [],
    }
    for name, reserved_names in reserved_names_by_path_setting.items():
        value = profile.get(name)
        if isinstance(value, str) and value.lower() not in reserved_names:
            profile[name] = Path(path).absolute().parent / Path(value).expanduser()
    return profile
