"""Process-wide switches that several threads may hold at once."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager


def shared_context(change: Callable[[ExitStack], None]) -> Callable[[], AbstractContextManager[None]]:
    """A context that may nest and overlap across threads: the first in changes, and the last out undoes.

    Parameters
    ----------
    change
        Gives a context that makes a process-wide change, and undoes it.

    Returns
    -------
    callable
        Gives the shared context.
    """
    lock, undo, inside = threading.Lock(), ExitStack(), 0

    @contextmanager
    def context() -> Iterator[None]:
        nonlocal inside
        try:
            with lock:
                inside += 1
                if inside == 1:
                    change(undo)
            yield
        finally:
            with lock:
                inside -= 1
                if inside == 0:
                    undo.close()

    return context
