"""Local processes for the commands that only read or write structure files, and so start no cluster."""

from collections.abc import Callable, Iterator, Sequence
from itertools import starmap


def map_in_processes[Result](
    function: Callable[..., Result], arguments: Sequence[tuple[object, ...]], max_process_count: int
) -> Iterator[Result]:
    """Yield the result of `function` for each tuple of `arguments`, in order.

    It runs in at most `max_process_count` processes, and one for each core; below 2, in this process. The processes
    are reused by the next call if the iterator is exhausted.
    """
    if max_process_count < 2 or not arguments:
        return starmap(function, arguments)
    from joblib import Parallel, cpu_count, delayed

    parallel = Parallel(min(cpu_count(), max_process_count), return_as="generator", max_nbytes=None)
    return parallel(starmap(delayed(function), arguments))
