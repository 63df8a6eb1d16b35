"""Identifies the structure that crashes or hangs a worker, so that the rest of its task is not lost.

Stages call their native code through `map_isolated` or `map_pairs_isolated`, which normally call it directly. Inside
`isolate_in_subprocess`, they pass it one item at a time in a subprocess.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from threading import Event, Thread
from typing import Any

import dali_wrappers
from dali_wrappers import Failure, Pair, PreparedChain

type BatchFunction[Item, Result] = Callable[[Sequence[Item]], Iterable[Result]]

STARTUP_TIMEOUT = 120
"""Additional seconds for a new subprocess to import libraries and compile kernels."""

_CRASH_ATTEMPTS = 2
"""An item is reported only if it crashes this many subprocesses in a row."""

_ITEMS_PER_CANCEL_CHECK = 128


class _Sandbox:
    """A subprocess that runs one item at a time, and is replaced when it crashes or exceeds `timeout` seconds."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None

    def run_item[Item, Result](
        self, function: BatchFunction[Item, Result], item: Item
    ) -> tuple[Result | None, str | None]:
        """Return the result for `item` and None, or None and the reason for the failure."""
        for _ in range(_CRASH_ATTEMPTS):
            if self._child is None:
                self._child = self._start_process(function)
            process, connection = self._child
            try:
                connection.send((function, [item]))
                if not connection.poll(self._timeout):
                    self.close()
                    return None, f"took more than {self._timeout:g} s"
                results, error = connection.recv()
            except (EOFError, OSError):
                exit_status = process.wait()
                self.close()
                continue
            if error is not None:
                raise error
            return results[0], None
        description = signal.strsignal(-exit_status) if exit_status < 0 else f"status {exit_status}"
        return None, f"crashed the program ({description})"

    def close(self) -> None:
        if self._child is not None:
            process, connection = self._child
            self._child = None
            process.kill()
            process.wait()
            connection.close()

    def _start_process(self, function: BatchFunction[Any, Any]) -> tuple[subprocess.Popen[bytes], Connection]:
        connection, child_connection = Pipe()
        with child_connection:
            command = [sys.executable, "-P", "-m", __name__, str(child_connection.fileno())]
            # The child imports from where this process does, and not from the working directory.
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            process = subprocess.Popen(
                command, pass_fds=[child_connection.fileno()], stdin=subprocess.PIPE, env=environment
            )
        connection.send((function, []))
        timeout = STARTUP_TIMEOUT + self._timeout
        if not connection.poll(timeout):
            process.kill()
            raise TimeoutError(f"the subprocess that isolates structures did not start within {timeout:g} s")
        connection.recv()
        return process, connection


_sandbox: ContextVar[_Sandbox | None] = ContextVar("sandbox", default=None)
_cancel_event: ContextVar[Event | None] = ContextVar("cancel_event", default=None)


def set_cancel_event(event: Event) -> None:
    """Make this thread's `map_isolated` and `map_pairs_isolated` raise `CancelledError` soon after `event` is set."""
    _cancel_event.set(event)


@contextmanager
def isolate_in_subprocess(timeout: float) -> Iterator[None]:
    """Within the block, process each item in a subprocess for at most `timeout` seconds."""
    sandbox = _Sandbox(timeout)
    token = _sandbox.set(sandbox)
    try:
        yield
    finally:
        _sandbox.reset(token)
        sandbox.close()


def is_isolated() -> bool:
    """Return whether the caller is inside `isolate_in_subprocess`."""
    return _sandbox.get() is not None


def map_isolated[Item, Result](
    function: BatchFunction[Item, Result], items: Sequence[Item], on_failure: Callable[[Item, str], Result]
) -> Iterable[Any]:
    """Return one result per item, in order.

    Args:
        function: Maps a sequence of items to their results. Must be picklable.
        items: The inputs of `function`.
        on_failure: Given an item that crashed or timed out and the reason, returns a substitute result.
    """
    sandbox = _sandbox.get()
    if sandbox is None:
        return _map_cancelable(function, items)

    def run_in_sandbox(chunk: Sequence[Item]) -> Iterator[Any]:
        for item in chunk:
            result, reason = sandbox.run_item(function, item)
            yield result if reason is None else on_failure(item, reason)

    return _map_cancelable(run_in_sandbox, items)


def map_pairs_isolated[Result](
    function: BatchFunction[Pair, Result], pairs: Sequence[Pair]
) -> Iterable[Result | Failure]:
    """Return the result of `function` for each of `pairs`, or a `Failure` if the pair crashed or timed out.

    A chain that also fails against itself is named as the cause, and its remaining pairs are not run.
    """
    sandbox = _sandbox.get()
    if sandbox is None:
        return _map_cancelable(function, pairs)
    failures_by_identity: dict[int, Failure] = {}

    def run_in_sandbox(chunk: Sequence[Pair]) -> Iterator[Any]:
        for query, target in chunk:
            known_failure = failures_by_identity.get(id(query)) or failures_by_identity.get(id(target))
            if known_failure is not None:
                yield known_failure
                continue
            result, reason = sandbox.run_item(function, (query, target))
            if reason is None:
                yield result
                continue
            failing_chain = _find_failing_chain(sandbox, function, (query, target))
            if failing_chain is None:
                yield Failure(target.chain.id, f"{reason} against {query.chain.id}")
            else:
                yield failures_by_identity.setdefault(id(failing_chain), Failure(failing_chain.chain.id, reason))

    return _map_cancelable(run_in_sandbox, pairs)


def _find_failing_chain(sandbox: _Sandbox, function: BatchFunction[Pair, Any], pair: Pair) -> PreparedChain | None:
    for chain in pair:
        _, reason = sandbox.run_item(function, (chain, chain))
        if reason is not None:
            return chain
    return None


def _map_cancelable[Item, Result](function: BatchFunction[Item, Result], items: Sequence[Item]) -> Iterable[Result]:
    """Call `function` on chunks of `items` if this thread can be canceled, and otherwise on all at once."""
    cancel_event = _cancel_event.get()
    if cancel_event is None:
        return function(items)

    def generate_results() -> Iterator[Result]:
        for start in range(0, len(items), _ITEMS_PER_CANCEL_CHECK):
            if cancel_event.is_set():
                raise CancelledError
            yield from function(items[start : start + _ITEMS_PER_CANCEL_CHECK])

    return generate_results()


def _exit_with_parent() -> None:
    """Block until standard input closes, which happens even if the parent is killed."""
    os.read(0, 1)
    os._exit(1)


def _serve_requests(connection: Connection) -> None:
    Thread(target=_exit_with_parent, daemon=True).start()
    dali_wrappers.warm_up()
    while True:
        function, items = connection.recv()
        try:
            connection.send((list(function(items)), None))
        except Exception as error:  # The parent raises it.
            connection.send((None, error))


if __name__ == "__main__":
    _serve_requests(Connection(int(sys.argv[1])))
