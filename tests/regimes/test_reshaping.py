import numpy as np
import pandas as pd
import pytest

import itrplatform as itr


@pytest.fixture
def long():
    return pd.DataFrame(
        {
            "who": ["b", "a", "a", "b", "c"],
            "week": [10, 2, 10, 2, 2],
            "age": [40, 30, 30, 40, 50],
            "dose": ["low", "low", "high", "high", "low"],
            "final": [7.0, np.nan, 5.0, np.nan, np.nan],
        },
        index=[3, 3, 1, 0, 9],
    )


def wide(long, **options):
    return itr.to_wide(long, **{"id": "who", "period": "week"} | options)


def test_constant_columns_keep_their_names_and_leavers_get_missing_values(long):
    expected = {
        "who": ["a", "b", "c"],
        "age": [30, 40, 50],
        "dose_2": ["low", "high", "low"],
        "dose_10": ["high", "low", None],
        "final": [5.0, 7.0, np.nan],
    }
    pd.testing.assert_frame_equal(wide(long), pd.DataFrame(expected))
    long.to_csv("long.csv", index=False)
    pd.testing.assert_frame_equal(wide("long.csv", id=" WHO"), pd.DataFrame(expected), check_dtype=False)


def test_a_study_survives_the_round_trip(school):
    long = pd.wide_to_long(school.frame, ["class", "score"], "pupil", "year", sep="_").reset_index()
    back = itr.to_wide(long.sample(frac=1, random_state=0), id="pupil", period="year")
    pd.testing.assert_frame_equal(back, school.frame, check_like=True)


def test_a_column_is_spread_on_request(long):
    assert {"age_2", "age_10"} < set(wide(long, varying="age"))


@pytest.mark.parametrize(
    ("periods", "names"),
    [
        (
            {2: pd.Timestamp("2024-01-08"), 10: pd.Timestamp("2024-03-04")},
            ["dose_2024-01-08", "dose_2024-03-04"],
        ),
        ({2: 1.0, 10: 1.5}, ["dose_1", "dose_1.5"]),
        ({2: "start", 10: "end "}, ["dose_end", "dose_start"]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_periods_name_the_columns(long, periods, names):
    assert wide(long.assign(week=long.week.map(periods))).filter(like="dose").columns.tolist() == names


def test_a_gap_is_missing_and_reported(long):
    with pytest.warns(itr.ItrWarning, match="such as who c"):
        assert wide(long.assign(week=[10, 2, 10, 2, 10])).dose_2.isna().tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"week": [10, 2, 2, 2, 2]}, {}, "who a, week 2"),
        ({"week": [10, 2, None, 2, 2]}, {}, "'week' has no value"),
        ({}, {"constant": ["dose"]}, "'dose' is listed as constant, but changes within who a"),
        ({}, {"period": "weak"}, "Did you mean 'week'"),
        ({}, {"varying": ["who"]}, "two roles"),
        ({"dose_2": 0}, {}, "two columns named 'dose_2'"),
    ],
)
def test_mistakes_are_named(long, change, options, message):
    with pytest.raises(itr.ItrError, match=message):
        wide(long.assign(**change), **options)


def test_timestamps_are_not_spread():
    with pytest.raises(itr.ItrError, match="200 periods"):
        wide(pd.DataFrame({"who": np.arange(200) // 2, "week": np.arange(200)}))
