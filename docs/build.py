"""Build the manual into `site/`: python docs/build.py

The pages link to the README, the changelog and the examples, which lie outside `docs/`. So all of them are
copied into `build/manual/`, laid out as in the repository, and Zensical builds that. A broken link fails it.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
STAGED = ROOT / "build" / "manual"
PAGES = ["README.md", "CHANGELOG.md", "docs/*.md", "examples/plugin/README.md"]
ASSETS = ["docs/images/*", "docs/*.json"]
SOURCES = ["examples/*.py", "examples/*.yaml"]
LINK_TO_SOURCE = re.compile(r"(\]\((?:\.\./)?examples/\w+\.(?:py|yaml))\)")


def files(patterns: list[str]) -> list[Path]:
    """The files that match any of the patterns, relative to the repository."""
    return [path.relative_to(ROOT) for pattern in patterns for path in ROOT.glob(pattern)]


def stage() -> None:
    """Copy the manual's files. An example becomes a page, because a browser would download the file."""
    shutil.rmtree(STAGED, ignore_errors=True)
    for path in files(PAGES + ASSETS + SOURCES):
        (STAGED / path).parent.mkdir(parents=True, exist_ok=True)
    for path in files(ASSETS):
        shutil.copyfile(ROOT / path, STAGED / path)
    for path in files(PAGES):
        text = (ROOT / path).read_text("utf-8")
        (STAGED / path).write_text(LINK_TO_SOURCE.sub(r"\1.md)", text), "utf-8")
    for path in files(SOURCES):
        code = (ROOT / path).read_text("utf-8")
        page = f"# {path.as_posix()}\n\n````{path.suffix[1:]}\n{code}````\n"
        (STAGED / f"{path}.md").write_text(page, "utf-8")


def missing_files() -> list[str]:
    """Links to files that the site lacks. Zensical checks only the links to pages."""
    missing = []
    for page in files(PAGES):
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", (STAGED / page).read_text("utf-8"), flags=re.S)
        targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
        missing += [f"{page}: {each}" for each in targets if not (STAGED / page.parent / each).is_file()]
    return missing


if __name__ == "__main__":
    stage()
    if missing := missing_files():
        sys.exit("\n".join(["These links lead outside the site:", *missing]))
    sys.exit(subprocess.call([sys.executable, "-m", "zensical", "build", "--clean", "--strict"], cwd=ROOT))
