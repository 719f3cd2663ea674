"""Time everything at three sizes, and write docs/speed.md: python -m benchmarks.speed [WORD ...]

With words, only the cases whose interface or name has one of them are run, and the other rows are kept.
"""

import contextlib
import os
import platform
import sys
import tempfile
from functools import cache
from pathlib import Path

import pandas as pd

from benchmarks.speed.cases import CASES
from benchmarks.speed.harness import RESULTS, measure, publish, set_up

SIZES = (3_000, 100_000, 1_000_000)
PAGE = RESULTS.parents[1] / "docs" / "speed.md"
INTRODUCTION = """# Speed

Written by `python -m benchmarks.speed`, on {cores} cores ({machine}, Python {python}). The data are a
simulated two-arm trial with 20 correlated features, or the named design's simulation. Base models are
100-tree LightGBM on both sides, except in rows that say `auto`, default or linear. Peers are told that the
propensity is constant. Commands include start-up and tracking, and policies are `auto`'s.

A cell gives seconds and the process's peak memory, table and imports included. Where a peer ran, it adds the
peer's time over ours: above 1 we are faster. An empty cell was not run. Reading, serving, and very large and
wide tables are in [benchmarks](benchmarks.md#time-and-memory).

"""


@cache
def of_peer(peer, rows):
    """Two cases may share a peer."""
    return measure(peer, rows, rehearse=True)


def timed(case, rows):
    if case.interface in ("connector", "result", "policy", "command"):
        set_up(case.ours, rows)  # writes the files, outside the measured process
    row = {"interface": case.interface, "case": case.name, "peer": case.peer_name, "rows": rows}
    row |= measure(case.ours, rows, rehearse=case.interface != "command")
    if case.peer and rows <= case.peer_most_rows:
        try:
            row |= {f"peer_{key}": value for key, value in of_peer(case.peer, rows).items()}
        except ImportError as error:
            print(f"Skipped {case.peer_name}: {error}")
    print(row, flush=True)
    return row


def cell(row):
    text = f"{row.seconds:.3g} s" + (f", {row.peak_mb:,.0f} MB" if pd.notna(row.peak_mb) else "")
    return text + (f"; **{row.peer_seconds / row.seconds:.1f}x**" if pd.notna(row.peer_seconds) else "")


def write_page(table):
    lines = [
        "| Interface | Case | " + " | ".join(f"{rows:,} rows" for rows in SIZES) + " | Peer |",
        "|---" * 6 + "|",
    ]
    for (interface, case), own in table.groupby(["interface", "case"], sort=False):
        cells = {row.rows: cell(row) for row in own.itertuples()}
        columns = [interface, case, *(cells.get(rows, "") for rows in SIZES), own.peer.fillna("").iloc[0]]
        lines.append(f"| {' | '.join(columns)} |")
    about = {"cores": os.cpu_count(), "machine": platform.machine(), "python": platform.python_version()}
    PAGE.write_text(INTRODUCTION.format(**about) + "\n".join(lines) + "\n")


def main(*words):
    def wanted(label):
        return not words or any(word in label for word in words)

    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        cases = [case for case in CASES if wanted(f"{case.interface} {case.name}")]
        rows = [timed(case, size) for case in cases for size in SIZES if size <= case.most_rows]
    earlier = (
        pd.read_csv(RESULTS / "speed.csv").to_dict("records")
        if words and Path(RESULTS / "speed.csv").exists()
        else []
    )
    write_page(
        publish("speed", list({(r["interface"], r["case"], r["rows"]): r for r in earlier + rows}.values()))
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
