"""Opening the calibration that a search's settings name, with its filters."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dali_wrappers import HIT_Z
from prefilter.calibration.file_format import CALIBRATION_FILE, read_calibration
from prefilter.calibration.thresholds import DALI_HIT, Calibration, CategoryThresholds
from prefilter.embedders.esm import Esm2
from prefilter.errors import InputError
from prefilter.filters import PairFilter
from prefilter.filters.registry import DEFAULT_EMBEDDER, create_sequence
from prefilter.filters.screen import ScreenFilter
from prefilter.filters.sequence import FilterSequence
from prefilter.filters.tokens import TokenFilter
from prefilter.filters.triage import TriageFilter
from prefilter.resources import CALIBRATIONS, get_calibration_path
from prefilter.settings import Settings

log = logging.getLogger(__name__)

ALIGNER_VERSION = "aligner version"
NATIVE_FILTERS = frozenset({ScreenFilter.name, TriageFilter.name})
"""The filters whose scores come from the native aligner."""


class CalibratedFilters(NamedTuple):
    """The filters of a search, and the calibration of exactly those."""

    sequence: FilterSequence
    calibration: Calibration

    def is_top_search(self, settings: Settings) -> bool:
        """Return whether thresholds follow the N-th best hit. If not, `top` in `settings` only shortens the list."""
        return settings.top is not None and self.calibration.top_rule is not None

    def get_min_z(self, settings: Settings) -> float:
        """Return the lowest Z of a hit that the false-negative rate covers under `settings`."""
        return max(settings.min_z, HIT_Z) if self.is_top_search(settings) else settings.target_z

    def compute_thresholds(self, settings: Settings, fnr: float, target_count: int) -> dict[str, CategoryThresholds]:
        """Return the thresholds by category for the rate `fnr`, in a search of `target_count` targets."""
        if settings.top is not None and self.is_top_search(settings):
            return self.calibration.compute_top_thresholds(fnr, settings.top, target_count, self.get_min_z(settings))
        return self.calibration.compute_thresholds(fnr, settings.target_z)


def open_calibration(
    settings: Settings, work_directory: Path | None = None, custom_filters: Sequence[PairFilter] = ()
) -> CalibratedFilters:
    """Open the calibration in `settings`, and make the filters that it lists.

    Args:
        settings: They name a shipped calibration or the output of `calibrate`; by default, the first that is shipped
            for their embedder.
        work_directory: As for `create_sequence`.
        custom_filters: Instances for the names in the calibration that are not built in.

    Raises:
        InputError: If there is no such calibration, or it was made with other weights or versions.
    """
    name, path = _locate_calibration(settings)
    calibration = read_calibration(path)
    provenance = calibration.provenance | {"name": name, "engine": _name_engine(calibration)}
    calibration = replace(calibration, provenance=provenance)
    names = _choose_filters(calibration, settings)
    if not names:
        raise InputError(name, "has no filter that runs with this --engine or with --thorough; use --exhaustive")
    for pair_filter in custom_filters:
        if pair_filter.name not in calibration.filter_names:
            raise InputError(name, f"has no filter named {pair_filter.name!r}; give a calibration made with it")
    if names != calibration.filter_names:
        calibration = calibration.select_filters(names)
    instances = {pair_filter.name: pair_filter for pair_filter in custom_filters}
    sequence = create_sequence([instances.get(name, name) for name in names], settings, work_directory)
    stored = calibration.provenance["filters"]
    for part, current in describe_dependencies(sequence, calibration.provenance["true_hit"]).items():
        if stored.get(part) != current and (part != ALIGNER_VERSION or NATIVE_FILTERS.intersection(names)):
            label = part.replace("anatomy", "preprocessing")
            reason = f"was made with the {label} {stored.get(part)!r}, but this search has {current!r}"
            raise InputError(name, f"{reason}; renew it with: {format_renewal_command(calibration, settings)}")
    return CalibratedFilters(sequence, calibration)


def describe_dependencies(sequence: FilterSequence, true_hit: str) -> dict[str, object]:
    """Return all that the scores and labels of a calibration depend on, given its meaning of a `true_hit`."""
    from dali_wrappers import native, preprocessing

    dependencies: dict[str, object] = {**sequence.fingerprints}
    if true_hit == DALI_HIT:
        dependencies[ALIGNER_VERSION] = native.VERSION
    reads_structure = any(not isinstance(extractor, Esm2) for extractor in sequence.target_extractors)
    if true_hit == DALI_HIT or reads_structure:
        dependencies["anatomy version"] = preprocessing.VERSION
    return dependencies


def format_renewal_command(calibration: Calibration, settings: Settings) -> str:
    """Return the command that makes `calibration` again with the weights in `settings`. DB stands for its database."""
    provenance = calibration.provenance
    is_directory = provenance["name"] not in CALIBRATIONS and Path(provenance["name"]).is_dir()
    arguments = ["dali-prefilter", "calibrate", "--db", "DB", "-o", provenance["name"] if is_directory else "NEW"]
    if not calibration.is_on_dali_hits:
        arguments += ["--labels", "LABELS.tsv"]
    elif not provenance["engine"].startswith("native"):
        arguments += ["--engine", "dalilite", *(["--two-way"] if provenance["engine"].endswith("two-way") else [])]
    for option in "embedder", "token_model":
        if getattr(settings, option) != Settings.model_fields[option].default:
            arguments += [f"--{option.replace('_', '-')}", getattr(settings, option)]
    return shlex.join(arguments)


def _name_engine(calibration: Calibration) -> str | None:
    """Return the engine whose hits `calibration` bounds. Another version of the native one counts as another engine."""
    from dali_wrappers import native

    engine: str | None = calibration.provenance["engine"]
    version = calibration.provenance["filters"].get(ALIGNER_VERSION)
    return f"native, version {version}" if engine == "native" and version != native.VERSION else engine


def _choose_filters(calibration: Calibration, settings: Settings) -> list[str]:
    """Return the calibration's filters, less those that cannot or should not run."""
    names = calibration.filter_names
    engine = calibration.provenance["engine"]
    has_geometric_screen = ScreenFilter.name in names and TokenFilter.name not in names
    is_stale = has_geometric_screen or str(engine).startswith("native, version")
    if is_stale:
        log.warning(
            "%s was made with an earlier aligner. The search keeps its rate for that aligner's hits, but leaves out its"
            " screen and is slower. Renew it with: %s",
            calibration.provenance["name"],
            format_renewal_command(calibration, settings),
        )
    # The screen and the triage cut close to the level of a hit, so their loss is bounded only for the calibration's own
    # engine. They also know nothing of circular permutations.
    is_native_filter_excluded = is_stale or settings.thorough or settings.circular or engine != settings.engine_name
    excluded = NATIVE_FILTERS if is_native_filter_excluded else frozenset()
    return [name for name in names if name not in excluded]


def _locate_calibration(settings: Settings) -> tuple[str, Path]:
    """Return the name and the file of the calibration."""
    given = settings.calibration
    if given is not None and str(given).lower() not in CALIBRATIONS:
        path = given / CALIBRATION_FILE if given.is_dir() else given
        if not path.exists():
            raise InputError(
                given, f"no such calibration; give the output of calibrate, or {' or '.join(CALIBRATIONS)}"
            )
        return str(given), path
    embedder = settings.make_embedder().name
    names = CALIBRATIONS if given is None else (str(given).lower(),)
    for name in names:
        uses_tokens = name == CALIBRATIONS[0] and embedder == DEFAULT_EMBEDDER
        path = get_calibration_path(name, TokenFilter.name if uses_tokens else embedder)
        if path.exists():
            return name, path
    raise InputError(embedder, f"no calibration {names[0]} is shipped for it; make one with calibrate --db")
