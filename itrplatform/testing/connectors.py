"""What the core relies on in a connector."""

import json
from collections.abc import Callable, Collection
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from itrplatform.errors import ItrError
from itrplatform.extension.registry import default_registry
from itrplatform.table.columns import read_numbers, select_columns
from itrplatform.table.connector import Connector, open_source
from itrplatform.testing import contract
from itrplatform.testing.cases import study, trial
from itrplatform.testing.contract import ContractError, require, require_close


def check_connector(store: Callable[[pd.DataFrame, Path], object], *, skip: Collection[str] = ()) -> None:
    """Check a connector. Raises a `ContractError` that lists what is broken.

    Parameters
    ----------
    store
        Gets a table and an empty folder. It stores the table, and returns what a study takes as its data.
    skip
        The names of clauses to leave out.
    """
    clauses = [reading, some_columns, absent_column, missing_values, text, batches, partitions, study_file]
    with TemporaryDirectory() as folder:
        connector = open_source(store(_table(), Path(folder)), default_registry())
        contract.verify(f"Connector {connector.name!r}", connector, clauses, skip)


def reading(connector: Connector) -> None:
    """Every call reads the whole table, and a study finds in it what it would in the data frame."""
    for _ in range(2):
        _require_rows(connector.read())
    options = {"features": ["x", "z", "région"]}
    stored, original = (study(source, **options).fingerprint for source in (connector, _table()))
    require(stored == original, "Its values differ from those that were stored.")


def some_columns(connector: Connector) -> None:
    """Asked for some columns, it gives at least those."""
    found = connector.read(["y", "x"])
    require("y" in found, f"Asked for 'y' and 'x', it gave {list(found)}.")
    _require_rows(found)


def absent_column(connector: Connector) -> None:
    """A column that the table lacks ends in an `ItrError`. Leave it out, and the core names the nearest."""
    try:
        study(connector, features=["xx"])
    except ItrError as error:
        require("xx" in str(error), f"Its error does not name the column: {error}")
    else:
        raise ContractError("It made up a column.")


def missing_values(connector: Connector) -> None:
    """A missing value stays missing, in its own row."""
    require_close(read_numbers(connector.read(["z"]).z), _table().z, "A column with gaps came back changed.")


def text(connector: Connector) -> None:
    """Columns named in `text` are not parsed as numbers."""
    codes = connector.read(["code"], text=["code"]).code
    require(
        set(codes) == set(_table().code), f"The codes '01' and '1' came back as {codes.unique().tolist()}."
    )


def batches(connector: Connector) -> None:
    """Its batches hold the rows of `read`, in order."""
    _require_rows(pd.concat(connector.batches(["x"])))


def partitions(connector: Connector) -> None:
    """It can be sent to a worker, and its partitions, if it has any, hold each row once."""
    import cloudpickle

    pieces = cloudpickle.loads(cloudpickle.dumps(connector.partitions() or [connector]))
    _require_rows(pd.concat(piece.read(["x"]) for piece in pieces))


def study_file(connector: Connector) -> None:
    """Its `spec()`, which is logged, holds no rows and reads the same table again."""
    spec = json.dumps(connector.spec())
    require(str(_table().x[0]) not in spec, "Its spec() holds the data. Override spec() to leave that out.")
    options = {key: value for key, value in json.loads(spec).items() if key != "name"}
    if options:  # a table in memory has none
        _require_rows(type(connector).model_validate(options).read())


def _table() -> pd.DataFrame:
    frame = trial().round(4)
    codes, regions = (np.resize(labels, len(frame)) for labels in (["01", "1"], ["Île, nord", 'the "east"']))
    return frame.assign(z=frame.z.mask(frame.index % 7 == 0), code=codes, région=regions)


def _require_rows(found: pd.DataFrame) -> None:
    require(len(found) == len(_table()), f"It gave {len(found)} of {len(_table())} rows.")
    x = read_numbers(select_columns(found, ["x"]).x)
    require_close(x, _table().x, "Its rows came back changed, or in another order.")
