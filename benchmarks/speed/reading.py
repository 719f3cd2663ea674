"""From a stored table to a checked study, beside pandas: `python -m benchmarks.speed.reading`.

PostgreSQL is measured if ITR_TEST_POSTGRES holds the address of a database that may be written to.
"""

import os
import sqlite3
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import sqlalchemy as sa

from benchmarks.speed.harness import measure, publish, simulate, study
from itrplatform_connectors.parquet import Parquet

ROWS = 500_000
REHEARSAL_ROWS = 1_000
FILES = (100, 1_000, 3_000)
POSTGRES = os.environ.get("ITR_TEST_POSTGRES")
REPEATS = {"csv": 4, "parquet": 5, "jsonl": 1, "sqlite": 2} | ({"postgres": 2} if POSTGRES else {})
"""Short timings are noisy, so the best of a few is kept."""


def customers(rows):
    """A shop's export: ids, text categories, dates, flags, counts and amounts, with gaps."""
    rng, numbers = np.random.default_rng(1), simulate(rows)

    def with_gaps(values, share):
        return pd.Series(values).mask(rng.random(rows) < share)

    days = pd.date_range("2019-01-01", periods=2_000).strftime("%Y-%m-%d")
    return pd.DataFrame(
        {
            "customer": [f"C{number:08}" for number in rng.permutation(rows)],
            "region": rng.choice(["north", "south", "east", "west", "Île-de-France"], rows),
            "channel": with_gaps(rng.choice(["web", "store", "phone, inbound", "app"], rows), 0.1),
            "city": with_gaps([f"Town {number}" for number in rng.zipf(1.5, rows) % 800], 0.02),
            "joined": with_gaps(rng.choice(days, rows), 0.05),
            "member": rng.choice(["yes", "no"], rows),
            "age": with_gaps(rng.integers(18, 90, rows), 0.15).astype("Int64"),
            "orders": rng.poisson(3, rows),
            "spend": with_gaps(np.exp(3 + numbers.x0).round(2), 0.3),
            **{f"score{at}": with_gaps(numbers[f"x{at}"].round(4), 0.05) for at in range(1, 9)},
            "t": np.where(numbers.t, "coupon", "control"),
            "y": numbers.y.round(2),
        }
    )


TABLES = {"numbers": simulate, "messy": customers}


def to_study(table, data):
    if table == "numbers":
        return study(data)
    features = ["region", "channel", "city", "joined", "member", "age", "orders", "spend"]
    return study(
        data, features=features + [f"score{at}" for at in range(1, 9)], control="control", id="customer"
    )


def store(folder, table, rows):
    """Save the table in every format, and return its size in memory."""
    import polars as pl

    frame, name = TABLES[table](rows), f"reading_{table}_{rows}"
    # Polars writes text many times faster than pandas does.
    pl.from_pandas(frame).write_csv(folder / f"{name}.csv")
    pl.from_pandas(frame).write_ndjson(folder / f"{name}.jsonl")
    frame.to_parquet(folder / f"{name}.parquet")
    frame.to_sql(name, sqlite3.connect(folder / f"{name}.sqlite"), index=False, chunksize=50_000)
    if POSTGRES:
        with sa.create_engine(POSTGRES, poolclass=sa.NullPool).begin() as connection:
            frame[:0].to_sql(name, connection, index=False, if_exists="replace")
            # Frozen rows spare the first reader the work of marking them as committed.
            with connection.connection.cursor().copy(
                f"copy {name} from stdin (format csv, header, freeze)"
            ) as copy:
                copy.write((folder / f"{name}.csv").read_bytes())
    return frame.memory_usage(deep=True).sum() / 2**20


def ours(rows, folder, table, kind):
    name = f"reading_{table}_{rows}"
    path = folder / f"{name}.{kind}"
    url = {"sqlite": f"sqlite:///{path}", "postgres": POSTGRES}.get(kind)
    return partial(to_study, table, {"name": "sql", "url": url, "table": name} if url else path)


def pandas(rows, folder, table, kind):
    name = f"reading_{table}_{rows}"
    path = folder / f"{name}.{kind}"
    read = {
        "csv": lambda: pd.read_csv(path),
        "parquet": lambda: pd.read_parquet(path),
        "jsonl": lambda: pd.read_json(path, lines=True),
        "sqlite": lambda: pd.read_sql(f"select * from {name}", sqlite3.connect(path)),
        "postgres": lambda: pd.read_sql(f"select * from {name}", POSTGRES),
    }[kind]
    return lambda: to_study(table, read())


def compare(folder, table):
    store(folder, table, REHEARSAL_ROWS)
    size = store(folder, table, ROWS)
    for kind, repeats in REPEATS.items():
        imports = measure(ours, REHEARSAL_ROWS, folder, table, kind)["peak_mb"]
        runs = [
            [measure(side, ROWS, folder, table, kind, rehearse=True) for side in (ours, pandas)]
            for _ in range(repeats)
        ]
        own, peer = (min(side, key=lambda run: run["seconds"]) for side in zip(*runs, strict=True))
        yield {
            "source": kind,
            "table": table,
            "rows": ROWS,
            "files": 1,
            "seconds": own["seconds"],
            "pandas_seconds": peer["seconds"],
            "ratio": peer["seconds"] / own["seconds"],
            "table_mb": size,
            "memory_in_tables": (own["peak_mb"] - imports) / size,
            "pandas_memory_in_tables": (peer["peak_mb"] - imports) / size,
        }


def drop_tables():
    with sa.create_engine(POSTGRES, poolclass=sa.NullPool).begin() as connection:
        names = [f"reading_{table}_{rows}" for table in TABLES for rows in (REHEARSAL_ROWS, ROWS)]
        connection.exec_driver_sql(f"drop table if exists {', '.join(names)}")


def every_partition(files, folder):
    contents = simulate(100).to_parquet()
    for number in range(files):
        path = folder / f"{files}/day={number // 10}/{number}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)
    return lambda: [len(part.read()) for part in Parquet(path=folder / str(files)).partitions()]


def main():
    found = []
    with TemporaryDirectory() as name:
        folder = Path(name)
        try:
            for table in TABLES:
                found += compare(folder, table)
        finally:
            if POSTGRES:
                drop_tables()
        for files in FILES:
            seconds = measure(every_partition, files, folder)["seconds"]
            found.append(
                {
                    "source": "partitions",
                    "table": "numbers",
                    "rows": 100 * files,
                    "files": files,
                    "seconds": seconds,
                }
            )
    publish("reading", found)


if __name__ == "__main__":
    main()
