"""The `itr` command. Its modules import the rest of the package on use, so that `--help` is quick."""

import atexit
import errno
import gc
import io
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Annotated

import typer

from itrplatform.cli import assigning, inspecting, studies
from itrplatform.cli.terminal import BAD_INPUT, FAILURE, show_warning, tell
from itrplatform.errors import IncompleteRunError, ItrError
from itrplatform.extension.registry import default_registry


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit with its code."""
    if arguments is None:  # else the process belongs to a program that called us
        _collect_garbage_less()
    with warnings.catch_warnings(), _unwinding_on_termination():
        warnings.showwarning = show_warning
        try:
            try:
                _application()(arguments, prog_name="itr")
            finally:
                with suppress(BrokenPipeError):
                    sys.stdout.flush()
        except (ItrError, PermissionError) as error:
            tell(f"Error: {error}")
            sys.exit(BAD_INPUT)
        except IncompleteRunError as error:
            tell(f"Error: {error}")
            sys.exit(FAILURE)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EIO):
                raise
            tell(f"Error: Cannot write the output: {error.strerror}. Free some space, or send it elsewhere.")
            # Python would try once more to write what is left, and fail with a traceback.
            sys.stdout = io.StringIO()
            sys.exit(BAD_INPUT)


def _collect_garbage_less() -> None:
    """Each full collection walks every imported library and frees next to nothing. In a run they take 1 s.

    Young objects, which are most of the garbage, are collected as often as ever.
    """
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    # Python collects several more times as it exits, but passes over what is frozen.
    atexit.register(gc.freeze)


@contextmanager
def _unwinding_on_termination() -> Iterator[None]:
    """A scheduler stops a job with SIGTERM. Exiting properly removes drafts, which hold customers' rows."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _application() -> typer.Typer:
    application = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    application.callback()(_top)
    commands: list[Callable[..., None]] = [
        studies.demo, inspecting.init, studies.run, studies.evaluate, studies.plan, assigning.assign,
        assigning.check, assigning.sql, inspecting.plugins, inspecting.schema,
    ]  # fmt: skip
    named = {command.__name__: command for command in commands}
    for command in default_registry().announced("register_commands"):
        if named.setdefault(command.__name__, command) is not command:
            tell(f"Warning: {command.__module__} adds a second {command.__name__!r}, which is left out.")
    for command in named.values():
        application.command()(command)
    return application


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"itr {version('itrplatform')}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Who should get which treatment, and how sure are we that personalizing helps?

    Exit codes: 0 done, 2 bad input, 3 no approved recommendation or the data drifted, 1 anything else.
    """
