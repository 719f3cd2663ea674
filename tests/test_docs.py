"""The docs' Python blocks run, a page at a time, and their links lead somewhere."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import itrplatform as itr

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE = {
    page.name: re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M) for page in PAGES
}
# Repeats have their own tests, and would take these pages three times as long.
ONE_DRAW = "from itrplatform.pipeline import preparation; preparation._DEFAULT_REPEATS = 1; del preparation"


@pytest.mark.parametrize("page", [page for page, blocks in CODE.items() if blocks])
def test_the_code_runs(page):
    Path("page.py").write_text("\n".join([ONE_DRAW, *CODE[page]]), "utf-8")
    done = subprocess.run([sys.executable, "page.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_page_is_in_the_navigation():
    navigation = tomllib.loads((ROOT / "zensical.toml").read_text("utf-8"))["project"]["nav"]
    listed = set(re.findall(r"[\w/-]+\.md", str(navigation)))
    assert {page.relative_to(ROOT).as_posix() for page in PAGES} <= listed


@pytest.mark.parametrize("documented", [itr.Result, itr.Policy])
def test_the_reference_names_real_members(documented):
    section = (ROOT / "docs" / "reference.md").read_text("utf-8").split(f"## {documented.__name__}\n")[1]
    cells = re.findall(r"^\| (`.*?) \|", section.split("\n## ")[0], re.M)
    names = {name for cell in cells for name in re.findall(r"(?:^|, )`(\w+)", cell)}
    assert names
    assert names <= {*dir(documented), *documented.__annotations__}
