"""The interface that both aligners implement."""

from collections.abc import Iterator
from typing import Protocol

from dali_wrappers.alignment import Alignment, Failure
from dali_wrappers.chain import Pairs


class Engine(Protocol):
    """An aligner. Implementations are small and picklable, so that they can be sent to workers."""

    @property
    def name(self) -> str:
        """The value of `--engine` that selects this aligner."""

    @property
    def fingerprint(self) -> str:
        """A cache key that changes whenever settings or code could change the results."""

    def align(self, pairs: Pairs) -> Iterator[Alignment | Failure]:
        """Yield the best alignment of each pair, in order and whatever its Z.

        A pair's result does not depend on the other pairs.

        Args:
            pairs: (query, target) pairs. Consecutive pairs with the same query share its setup, so group by query.
        """
