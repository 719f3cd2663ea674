"""`inference="neyman"` against evalITR 1.0.0, whose results on two simulated trials are in `reference/`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import itrplatform as itr
import itrplatform_metrics as metrics
from itrplatform_metrics import neyman

REFERENCE = Path(__file__).parent / "reference"
EXPECTED = pd.read_csv(REFERENCE / "expected.csv")


def ours(row):
    data = pd.read_csv(REFERENCE / row.file)
    f, g = (data.filter(like=f"score_{x}_") if row.cross_validated else data[f"score_{x}"] for x in "fg")
    options = {"inference": "neyman", "folds": data.fold if row.cross_validated else None}
    budget = None if np.isnan(row.budget) else row.budget
    match row.metric:
        case "pav_uncentered":
            arrays = (each.to_numpy() for each in (data.treatment, f, data.outcome))
            return itr.Estimate.from_variance(*neyman.pav(*arrays, centre=False))
        case "pav_centered":
            return metrics.pav(data.treatment, f, data.outcome - data.outcome.mean(), **options)
        case "pape":
            return metrics.pape(data.treatment, f, data.outcome, budget, **options)
        case "papd":
            return metrics.papd(data.treatment, f, g, data.outcome, budget, **options)
        case "aupec":
            return metrics.aupec(data.treatment, f, data.outcome, **options)
    return metrics.gates(data.treatment, f, data.outcome, **options)[int(row.group) - 1]


@pytest.mark.parametrize("row", list(EXPECTED.itertuples()), ids=lambda row: f"{row.Index}-{row.metric}")
def test_every_reference_row(row):
    estimate = ours(row)
    assert estimate.value == pytest.approx(row.estimate, abs=1e-9)
    # The reference draws AUPEC's variance at random.
    assert estimate.std_error == pytest.approx(row.std_error, rel=2e-3 if row.metric == "aupec" else 1e-8)


def test_a_study_gives_the_same_rows():
    data = pd.read_csv(REFERENCE / "unbalanced.csv")
    study = itr.Study(
        data, treatment="treatment", control=0, outcome="outcome", features=[], design="randomized"
    )
    scores = ["score_f", "score_g"]
    table = itr.evaluate(study, scores=scores, budgets=[0.2, 0.5], inference="neyman", tracking=False).table()
    shared = ["pape", "papd", "aupec", "gates"]
    found = table[(table.policy == "score_f") & table.metric.isin(shared)].sort_values("estimate")
    expected = EXPECTED.query("file == 'unbalanced.csv' and not cross_validated and metric in @shared")
    columns = ["estimate", "std_error"]
    np.testing.assert_allclose(found[columns], expected.sort_values("estimate")[columns], rtol=2e-3)
    assert table[table.metric == "heterogeneity"].p_value.iloc[0] < 1e-4
