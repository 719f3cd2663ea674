"""Running fits side by side. A fit is a pure, seeded task, so where it runs changes nothing."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, Self

import joblib
from threadpoolctl import ThreadpoolController

from itrplatform.errors import ItrError
from itrplatform.extension.registry import Registry
from itrplatform.sharing import shared_context
from itrplatform.threads import with_spare_threads

_ATTEMPTS = 3
_SCHEDULER_TIMEOUT, _SECONDS_FOR_A_WORKER = 10, 600
_CELLS_OF_A_LARGE_FIT = 40_000_000

Progress = Callable[[str, int, int], None]
"""Called with what is being done, the tasks finished and their total."""


@dataclass(frozen=True)
class Workers:
    """The threads of this machine. Under `joblib.parallel_config`, the back end named there."""

    n_jobs: int = 1
    progress: Progress | None = None
    threads_each: int = 1

    def for_fits_of(self, cells: int, alone: bool = False) -> Self:
        """Each fit copies its training rows, so large ones take turns. A fit on its own gets every core."""
        if cells < _CELLS_OF_A_LARGE_FIT and not alone:
            return self
        return replace(self, n_jobs=1, threads_each=joblib.effective_n_jobs(self.n_jobs))

    def map[S, T, R](
        self, title: str, function: Callable[[S, T], R], shared: S, tasks: Sequence[T]
    ) -> list[R]:
        return list(self.each(title, function, shared, tasks))

    def each[S, T, R](
        self, title: str, function: Callable[[S, T], R], shared: S, tasks: Sequence[T]
    ) -> Iterator[R]:
        """`function(shared, task)` for each task, in their order, as the results come."""
        report = self.progress if self.progress and tasks else lambda *_: None
        report(title, 0, len(tasks))
        results = self._results(partial(_within_limits, self.threads_each, function), shared, tasks)
        for done, result in enumerate(results, start=1):
            report(title, done, len(tasks))
            yield result

    def _results[S, T, R](self, function: Callable[[S, T], R], shared: S, tasks: Sequence[T]) -> Iterator[R]:
        streams = joblib.parallel.get_active_backend(prefer="threads")[0].supports_return_generator
        parallel = joblib.Parallel(
            self.n_jobs, prefer="threads", return_as="generator" if streams else "list", batch_size=1
        )
        yield from parallel(joblib.delayed(function)(shared, task) for task in tasks)


@dataclass(frozen=True)
class ClusterWorkers(Workers):
    """The workers of a Dask client."""

    client: Any = field(kw_only=True)

    def _results[S, T, R](self, function: Callable[[S, T], R], shared: S, tasks: Sequence[T]) -> Iterator[R]:
        done = 0
        for attempts_left in reversed(range(_ATTEMPTS)):
            self._wake()
            held = self.client.scatter(_Parcel(shared), broadcast=True, hash=False)
            futures = [
                self.client.submit(_unpack, _Parcel((function, t)), held, pure=False) for t in tasks[done:]
            ]
            try:
                while futures:
                    yield futures.pop(0).result()
                    done += 1
                return
            except CancelledError:
                # Dask reruns a dead worker's tasks, but cannot rebuild data whose last copy died with it.
                if not attempts_left:
                    raise

    def _wake(self) -> None:
        """An adaptive cluster starts workers for a task, but not for data that waits to be sent."""
        try:
            self.client.submit(int, pure=False).result(timeout=_SECONDS_FOR_A_WORKER)
        except TimeoutError:
            raise ItrError(
                f"No worker of the Dask cluster took a task in {_SECONDS_FOR_A_WORKER} seconds. "
                "Start some, or let it scale."
            ) from None


class _Parcel:
    """Keeps Dask from walking through, and rebuilding, the dataclasses and tuples inside."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _unpack(parcel: _Parcel, shared: _Parcel) -> Any:
    function, task = parcel.content
    return function(shared.content, task)


def _within_limits[S, T, R](threads: int, function: Callable[[S, T], R], shared: S, task: T) -> R:
    with with_spare_threads(threads), one_blas_thread():
        return function(shared, task)


@shared_context
def one_blas_thread(undo: ExitStack) -> None:
    undo.enter_context(_thread_pools().limit(limits=1, user_api="blas"))


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (brings its own BLAS, which must be loaded to be limited)

    return ThreadpoolController()


@contextmanager
def open_workers(
    n_jobs: int, scheduler: Any, progress: Progress | None, registry: Registry
) -> Iterator[Workers]:
    """The workers of one job, inside the contexts that plugins hold around fits."""
    if n_jobs == 0:
        raise ItrError("`n_jobs` cannot be 0. Give a number of cores, or -1 for all.")
    with ExitStack() as stack:
        for context in registry.plugins.hook.around_fits():
            stack.enter_context(context)
        stack.enter_context(one_blas_thread())
        # Between the fits, whatever runs is alone.
        stack.enter_context(with_spare_threads(joblib.effective_n_jobs(n_jobs)))
        client = scheduler
        if isinstance(client, str):
            client = stack.enter_context(_connect(client))
        elif client is not None and not hasattr(client, "submit"):
            raise ItrError(f"`scheduler` must be an address or a Dask client, not {type(client).__name__}.")
        yield (Workers(n_jobs, progress) if client is None else ClusterWorkers(1, progress, client=client))


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise ItrError("`scheduler` needs Dask. Install the extra `dask` of itrplatform.") from error
    try:
        return Client(address, timeout=_SCHEDULER_TIMEOUT, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise ItrError(
            f"No Dask scheduler answers at {address}: {error}. Start it, or correct the address."
        ) from error
