"""The threads that one fit may use, beside those of the other fits."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

_threads: ContextVar[int] = ContextVar("threads", default=1)


def spare_threads() -> int:
    """How many threads the current fit may use, if its result does not depend on their number. Mostly 1.

    Returns
    -------
    int
    """
    return _threads.get()


def in_parallel[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Call a function on each item, side by side on the `spare_threads`. Calls that overlap get one each.

    Parameters
    ----------
    function
        It must change nothing that another call reads.
    items
        One for each call.

    Returns
    -------
    list
        The results, in the order of the items.
    """
    items = list(items)
    if (at_once := min(spare_threads(), len(items))) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(at_once, initializer=_threads.set, initargs=(1,)) as pool:
        return list(pool.map(function, items))


@contextmanager
def with_spare_threads(threads: int) -> Iterator[None]:
    before = _threads.set(threads)
    try:
        yield
    finally:
        _threads.reset(before)
