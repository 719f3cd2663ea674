"""Runs a contract's clauses, and the checks that all kinds of component share."""

import io
import pickle
import random
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from itrplatform.arrays import Floats
from itrplatform.errors import ItrError


class ContractError(AssertionError):
    """A component breaks its contract.

    Parameters
    ----------
    message
        Every broken clause, with its fix.
    broken
        The names of those clauses.
    """

    def __init__(self, message: str, broken: Collection[str] = ()) -> None:
        super().__init__(message)
        self.broken = tuple(broken)
        """The names of the broken clauses."""


def verify[S](title: str, subject: S, clauses: Sequence[Callable[[S], None]], skip: Collection[str]) -> None:
    """A clause is a function whose docstring states the requirement. It raises if that is not met."""
    named = {clause.__name__: clause for clause in clauses}
    skipped = [skip] if isinstance(skip, str) else skip
    for name in set(skipped) - set(named):
        raise ItrError.unknown("clause", name, named)
    errors: dict[str, Exception] = {}
    for name, clause in named.items():
        if name not in skipped:
            try:
                clause(subject)
            except Exception as error:
                errors[name] = error
    if errors:
        by_cause: dict[str, list[str]] = defaultdict(list)
        for name, failure in errors.items():
            by_cause[_explain(failure)].append(name)
        lines = [
            f"- {first}: {named[first].__doc__}\n  {cause}"
            + (f"\n  The same breaks {', '.join(rest)}." if rest else "")
            for cause, (first, *rest) in by_cause.items()
        ]
        message = "\n".join(
            [f"{title} breaks {len(errors)} of {len(named)} clauses of its contract.", *lines]
        )
        raise ContractError(message, errors) from next(iter(errors.values()))


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ContractError(problem)


def require_close(first: ArrayLike, second: ArrayLike, problem: str, tolerance: float = 1e-6) -> None:
    same_shape = np.shape(first) == np.shape(second)
    require(same_shape and np.allclose(first, second, tolerance, tolerance, equal_nan=True), problem)


def require_repeatable(compute: Callable[[], ArrayLike]) -> None:
    first, state = np.array(compute()), _global_random_state()
    with redirect_stdout(io.StringIO()) as printed:
        second = compute()
    require(
        _global_random_state() == state,
        "It used the global random state, which parallel fits share. Use np.random.default_rng(seed).",
    )
    require_close(first, second, "Two calls with one seed differed. Derive all randomness from the seed.", 0)
    require(not printed.getvalue(), f"It printed {printed.getvalue()!r:.80}. Turn that output off.")


def require_untouched(inputs: Sequence[Any], use: Callable[[], object]) -> None:
    copies = [np.array(each) for each in inputs]
    use()
    for array, copy in zip(inputs, copies, strict=True):
        require_close(array, copy, "It changed an array that it was given. Work on a copy.", 0)


def require_row_by_row(predict: Callable[[Floats], ArrayLike], values: Floats) -> None:
    alone = np.concatenate([predict(values[row : row + 1]) for row in range(8)])
    problem = "A row's answer depends on the rest of its batch. Learn scales and fill values when fitting."
    require_close(alone, np.asarray(predict(values))[:8], problem, 1e-4)


def require_no_rows(fitted: object, column: Floats) -> None:
    """A saved policy travels further than the data may."""
    import cloudpickle

    saved = cloudpickle.dumps(fitted)
    for width in (np.float32, np.float64):
        kept = np.mean([value.tobytes() in saved for value in column.astype(width)])
        require(kept < 0.9, "What it returns holds the training rows. Keep only what prediction needs.")


def _global_random_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002


def _explain(error: Exception) -> str:
    return str(error) if isinstance(error, ContractError) else f"It raised {type(error).__name__}: {error}"
