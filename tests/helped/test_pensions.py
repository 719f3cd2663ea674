"""The 401(k) study, whose outcome varies most where it is largest."""

import pandas as pd
import pytest

import itrplatform as itr

FEATURES = ["age", "inc", "educ", "fsize", "marr", "twoearn", "db", "pira", "hown"]


def study(folder, **options):
    roles = {"treatment": "e401", "control": 0, "outcome": "net_tfa", "features": FEATURES}
    return itr.Study(folder / "sipp1991.dta", design="observational", **roles | options)


def test_the_effect_on_the_treated_is_within_an_error_of_grfs(real_data):
    table = itr.evaluate(study(real_data, target="treated"), tracking=False).table()
    assert table.query("metric == 'ate'").estimate.item() == pytest.approx(10_708, abs=1_571)


def test_effects_rise_with_income_which_leads_the_moderators(real_data):
    result = itr.run(pensions := study(real_data), repeats=1, metrics=["moderator"], tracking=False)
    assert result.moderators().feature[0] == "inc"
    effects = result.policy("auto").effects(pensions.frame).iloc[:, 0]
    assert effects.groupby(pd.qcut(pensions.frame.inc, 5)).mean().is_monotonic_increasing
