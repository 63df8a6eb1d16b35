"""The types of the public functions' `**options`, for type checkers and editors.

The keys are the fields of `Settings` and `LabelSettings`, which hold the defaults, limits and descriptions. A value
of None leaves the profile's value or the default in place.
"""

from collections.abc import Sequence
from typing import Any, TypedDict

from prefilter.progress import Progress
from prefilter.storage.files import StrPath


class _CommonOptions(TypedDict, total=False):
    cluster: str | None
    device: str | None
    scheduler: str | None
    client: Any
    workers: int | None
    quick_seconds: float | None
    dashboard_port: int | None
    task_timeout: float | None
    start_timeout: float | None
    scratch: StrPath | None

    account: str | None
    queue: str | None
    qos: str | None
    interface: str | None
    setup: str | Sequence[str] | None
    directives: str | Sequence[str] | None
    resources: str | None
    max_jobs: int | None
    cores: int | None
    memory: str | int | None
    walltime: str | None
    embed_jobs: int | None
    embed_queue: str | None
    embed_cores: int | None
    embed_gpus: int | None
    embed_directives: str | Sequence[str] | None

    min_plddt: float | None
    id_table: StrPath | None
    target_z: float | None
    audit: float | None
    seed: int | None
    embedder: StrPath | None
    token_model: StrPath | None
    exhaustive: bool | None
    engine: str | None
    thorough: bool | None
    two_way: bool | None
    dalilite_bin: StrPath | None
    dalilite_timeout: float | None
    min_z: float | None
    max_hits: int | None
    top: int | None
    rank_by: str | None
    max_alignments: int | None
    circular: bool | None
    iteration_z: float | None
    iteration_queries: int | None
    batch_size: int | None


class _CommonLabelOptions(TypedDict, total=False):
    fdr: float | None
    confidence: float | None
    max_loss: float | None
    match: str | None
    level: int | None
    evidence: str | None
    candidates: int | None
    hide_identity: float | None


class Options(_CommonOptions, total=False):
    """The fields of `Settings`."""

    fnr: float | None
    calibration: StrPath | None


class LabelOptions(Options, _CommonLabelOptions, total=False):
    """The fields of `LabelSettings` except `sample`, which is a parameter of `calibrate`."""


class AnnotateOptions(_CommonOptions, _CommonLabelOptions, total=False):
    """The fields of `LabelSettings` except `fnr` and `calibration`, which are parameters of `annotate`."""

    sample: int | None


class DemoOptions(Options, total=False):
    """The keyword arguments of `search`."""

    only: StrPath | None
    config: StrPath | None
    progress: Progress | None
