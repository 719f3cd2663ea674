"""`itr ui` and `itr log`."""

import os
import socket
import subprocess
import sys
from importlib.util import find_spec
from typing import Annotated

import typer

from itrplatform import ItrError

_LOOPBACK = "127.0.0.1"

Uri = Annotated[
    str | None, typer.Option(help="The MLflow store, if not MLFLOW_TRACKING_URI or mlflow.db in this folder.")
]


def ui(
    uri: Uri = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 5000,
) -> None:
    """Browse the runs and policies in MLflow's UI, which only this machine can reach."""
    from .observer import connected
    from .settings import Tracking

    advice = "Run a study in this folder first, or give --uri."
    with connected(Tracking.of(uri), "open", advice, create=False) as store:
        from .view import latest_page

        page = latest_page(store.client)
    if store.is_server:
        typer.echo(f"The runs are on a server, which has its own UI: {str(store).rstrip('/')}{page}")
        return
    try:
        socket.create_server((_LOOPBACK, port)).close()
    except OSError as error:
        raise ItrError(f"Cannot listen on port {port}: {error}. Give another with --port.") from error
    typer.echo(f"Serving {store} until Ctrl+C. In a few seconds, open\nhttp://{_LOOPBACK}:{port}{page}")
    command = [sys.executable, "-m", "mlflow", "ui", "--host", _LOOPBACK, "--port", str(port)]
    command += ["--workers", "1"]
    if find_spec("mlflow.server.fastapi_app"):  # older versions open on the runs anyway
        # Else a line for each request buries the address.
        command += ["--app-name", "itrplatform", "--uvicorn-opts", "--log-level critical"]
    if store.artifacts:
        command += ["--artifacts-destination", str(store.artifacts)]
    switches = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    # The address may hold a password, and any user of the machine can read a command line.
    environment = {**switches, **os.environ, "MLFLOW_BACKEND_STORE_URI": store.uri}
    if os.name == "nt":  # there, `exec` would leave the server running behind the prompt
        raise typer.Exit(subprocess.call(command, env=environment))
    os.execve(sys.executable, command, environment)


def log(
    folder: Annotated[str, typer.Argument(help="A saved result.")],
    uri: Uri = None,
    experiment: Annotated[str | None, typer.Option(help="The experiment, if not the study's name.")] = None,
    run_name: Annotated[str | None, typer.Option(help="The run's name.")] = None,
    register: Annotated[str | None, typer.Option(help="Register the policy as a version of this.")] = None,
    alias: Annotated[str | None, typer.Option(help="Move this alias to that version.")] = None,
) -> None:
    """Log a saved result to MLflow. Exit code 3: its recommendation is not approved."""
    from itrplatform import load_result

    from .observer import log_result

    result = load_result(folder)
    known = len(result.notes)
    tracking = {
        "uri": uri,
        "experiment": experiment,
        "run_name": run_name,
        "register": register,
        "alias": alias,
    }
    typer.echo("\n".join([f"Logged as run {log_result(result, tracking)}.", *result.notes[known:]]))
    if not result.recommendation.is_approved:
        raise typer.Exit(3)
    if result.errors:
        raise typer.Exit(1)
