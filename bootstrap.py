"""Install the project into `.venv`, then run the demo or the tests. Needs nothing but Python.

python3 bootstrap.py demo
python3 bootstrap.py test [pytest options]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin") / "python"
JOBS = {
    "demo": (".", ["itrplatform", "demo"]),
    "test": (
        ".[test]",
        ["pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile", "--no-loadscope-reorder"],
    ),
}


def main(job: str = "", *options: str) -> int | str:
    if job not in JOBS:
        return f"Usage: python3 bootstrap.py {'|'.join(JOBS)}"
    if sys.version_info < (3, 13):  # noqa: UP036  (this script is what an older Python meets first)
        return "itrplatform needs Python 3.13 or later."
    requirement, module = JOBS[job]
    if not ENVIRONMENT.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    print(f"Installing {requirement} into {ENVIRONMENT}. The first time takes a few minutes.", flush=True)
    install = ["pip", "install", "--quiet", "--constraint", "constraints.txt", "--editable", requirement]
    for arguments in (install, [*module, *options]):
        if code := subprocess.call([str(PYTHON), "-m", *arguments], cwd=ROOT):
            return code
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
