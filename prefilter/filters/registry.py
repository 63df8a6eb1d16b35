"""The built-in filters by name, made from a run's settings."""

from collections.abc import Sequence
from pathlib import Path

from prefilter.devices import CPU, CUDA
from prefilter.errors import InputError
from prefilter.filters.base import PairFilter
from prefilter.filters.embedding import EmbeddingFilter
from prefilter.filters.screen import ScreenFilter
from prefilter.filters.sequence import FilterSequence
from prefilter.filters.tokens import TokenFilter
from prefilter.filters.triage import TriageFilter
from prefilter.settings import Settings

DEFAULT_EMBEDDER = Settings.model_fields["embedder"].default


def list_default_filters(settings: Settings) -> list[str]:
    """Return the names of the filters that `calibrate` uses for DALI hits, given the embedder and engine in `settings`.

    The default embedder is left out: it misses parts of chains, and could save only a part of the token scan.
    """
    names = [TokenFilter.name, ScreenFilter.name if settings.engine == "native" else TriageFilter.name]
    return names if settings.embedder.lower() == DEFAULT_EMBEDDER else [EmbeddingFilter.name, *names]


def create_sequence(
    filters: Sequence[str | PairFilter], settings: Settings, work_directory: Path | None = None
) -> FilterSequence:
    """Make a sequence of filters.

    Args:
        filters: Instances, or names of built-in filters.
        settings: They give the built-in filters their weights, device and DaliLite.
        work_directory: Where the triage keeps DaliLite's imported chains.

    Raises:
        InputError: If a name is unknown or repeated, or the screen does not follow the token filter.
    """
    created: dict[str, PairFilter] = {}
    for item in filters:
        pair_filter = _create_filter(item, created, settings, work_directory) if isinstance(item, str) else item
        if pair_filter.name in created:
            raise InputError("filters", f"the name {pair_filter.name!r} occurs twice")
        created[pair_filter.name] = pair_filter
    return FilterSequence(list(created.values()), aligns_natively=settings.engine == "native")


def _create_filter(
    name: str, earlier_filters: dict[str, PairFilter], settings: Settings, work_directory: Path | None
) -> PairFilter:
    # Scoring is a small part of a search, so `auto` does not wait for a GPU worker.
    device = CUDA if settings.device == CUDA else CPU
    match name:
        case EmbeddingFilter.name:
            return EmbeddingFilter(settings.make_embedder(), device)
        case TokenFilter.name:
            return TokenFilter(settings.make_token_model(), device, settings.circular)
        case ScreenFilter.name:
            token_filter = earlier_filters.get(TokenFilter.name)
            if not isinstance(token_filter, TokenFilter):
                raise InputError("filters", f"{name!r} must come after {TokenFilter.name!r}")
            return ScreenFilter(token_filter)
        case TriageFilter.name:
            return TriageFilter(settings.make_dalilite_engine(work_directory))
    raise InputError("filters", f"{name!r} is not a built-in filter; pass its PairFilter to `search` in `filters`")
