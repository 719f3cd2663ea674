"""What the commands share. Results go to standard output, and all else to standard error."""

import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout

import typer

from itrplatform.errors import mask_passwords

FAILURE = 1
BAD_INPUT = 2
REJECTED = 3
"""A recommendation is not approved, or the data drifted."""

DATA_HELP = "A data file or folder, or a connector such as '{name: sql, url_env: DB, table: t}'."
_CONTROL_CODES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(text: str, err: bool = False) -> None:
    """Print text as it is. A control code in a user's label is shown, and not obeyed."""
    typer.echo(_CONTROL_CODES.sub(lambda code: ascii(code[0])[1:-1], text), err=err)


def tell(text: str) -> None:
    say(text, err=True)


def show_warning(message: Warning | str, *where: object, **more: object) -> None:
    tell(f"Warning: {mask_passwords(str(message))}")


@contextmanager
def log_phases(is_enabled: bool) -> Iterator[None]:
    """Write the package's INFO records to standard error within the block."""
    logger = logging.getLogger("itrplatform")
    level = logger.level
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    if is_enabled:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def data_argument(text: str) -> object:
    from itrplatform.pipeline.strict_yaml import parse_yaml

    return parse_yaml(text, "The connector") if text.lstrip().startswith("{") else text


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int | None], None]]:
    """Gives a function of what is being done, how much is finished and the total, if it is known."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    bar = Progress(
        *columns, TimeElapsedColumn(), console=console, transient=True, redirect_stdout=False,
        disable=not console.is_terminal,
    )  # fmt: skip
    # Whatever a plugin or a library prints must not get into the JSON.
    with bar, redirect_stdout(sys.stderr):
        task = bar.add_task("Reading the data", total=None)

        def report(title: str, done: int, total: int | None) -> None:
            if done == 0:
                bar.reset(task)
            bar.update(task, description=title, completed=done, total=total)

        yield report
