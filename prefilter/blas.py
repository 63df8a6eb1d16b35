"""The thread count of NumPy's matrix products, on which their rounding depends."""

from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController

_get_thread_pools = cache(ThreadpoolController)


def limit_to_one_thread() -> AbstractContextManager[object]:
    """Return a context in which BLAS is single-threaded, as it is on a worker. NumPy must be imported already.

    OpenBLAS has one limit for the process, and threadpoolctl lets only the first thread that sets it change it. So a
    thread that starts others must hold this context until they finish.
    """
    return _get_thread_pools().limit(limits=1, user_api="blas")
