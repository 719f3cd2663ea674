"""A company's services in miniature, on this machine's loopback. Needs PostgreSQL's programs and `minio`."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import requests

SCRIPTS = Path(sys.executable).parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """A web server in a process group of its own. `PORT` in the command stands for a free port."""

    def __init__(self, command, folder, health="health", **environment):
        port = free_port()
        self.url, self.health = f"http://127.0.0.1:{port}", health
        self.command, self.folder = [word.replace("PORT", str(port)) for word in command], Path(folder)
        self.environment = os.environ | {"PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"} | environment

    def __enter__(self):
        return self.start()

    def start(self):
        log = self.folder / f"server-{self.url.rpartition(':')[2]}.log"
        with log.open("w") as output:
            self.process = subprocess.Popen(
                self.command,
                cwd=self.folder,
                env=self.environment,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        deadline = time.monotonic() + 180
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(requests.RequestException):
                if requests.get(f"{self.url}/{self.health}", timeout=5).ok:
                    return self
            time.sleep(0.2)
        self.kill()
        raise RuntimeError(log.read_text())

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def model_server(address, store, folder):
    command = [
        "mlflow",
        "models",
        "serve",
        "-m",
        address,
        "--env-manager",
        "local",
        "-h",
        "127.0.0.1",
        "-p",
        "PORT",
    ]
    return Server(command, folder, MLFLOW_TRACKING_URI=store, MLFLOW_DISABLE_TELEMETRY="true")


@contextmanager
def object_store(folder):
    """Serves the bucket `s3://lake`, and gives the environment variables that lead there."""
    (folder / "minio" / "lake").mkdir(parents=True)
    password = secrets.token_hex(12)
    quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = ["minio", "server", "minio", "--address", "127.0.0.1:PORT"]
    with Server(
        command, folder, "minio/health/cluster", MINIO_ROOT_USER="lake", MINIO_ROOT_PASSWORD=password, **quiet
    ) as server:
        yield {
            "AWS_ENDPOINT_URL": server.url,
            "AWS_ACCESS_KEY_ID": "lake",
            "AWS_SECRET_ACCESS_KEY": password,
            "AWS_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
        }


@contextmanager
def postgres():
    """Gives the address of a throwaway database."""
    programs = Path(shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))).parent
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    port, password = free_port(), secrets.token_hex(12)
    with TemporaryDirectory() as home:

        def run(program, *arguments):
            subprocess.run(
                [programs / program, "-D", "data", *arguments],
                cwd=home,
                user=user,
                check=True,
                stdout=subprocess.DEVNULL,
            )

        Path(home, "password").write_text(password)
        if user:
            shutil.chown(home, user)
        run(
            "initdb",
            "-U",
            "mlflow",
            "-A",
            "scram-sha-256",
            "--pwfile",
            "password",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        )
        run("pg_ctl", "start", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {home} -c fsync=off")
        try:
            yield f"postgresql+psycopg://mlflow:{password}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@contextmanager
def company():
    """The lake, and an MLflow server on PostgreSQL that proxies artifacts. The environment points at both."""
    with TemporaryDirectory() as folder, object_store(Path(folder)) as lake, postgres() as database:
        os.environ.update(lake, MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
        command = ["mlflow", "server", "--host", "127.0.0.1", "--port", "PORT", "--workers", "1"]
        with Server(command, folder, MLFLOW_BACKEND_STORE_URI=database) as tracking:
            os.environ["MLFLOW_TRACKING_URI"] = tracking.url
            yield Path(folder)
