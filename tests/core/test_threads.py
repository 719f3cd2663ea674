import threading

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import itrplatform as itr
from itrplatform.arrays import take_rows
from itrplatform.threads import with_spare_threads


def test_calls_run_at_once_and_each_has_one_thread():
    both = threading.Barrier(2, timeout=30)

    def call(item):
        both.wait()
        return item, itr.spare_threads()

    with with_spare_threads(6):
        assert itr.in_parallel(call, "ab") == [("a", 1), ("b", 1)]
        assert itr.spare_threads() == 6


def test_with_no_spare_thread_calls_stay_in_the_callers():
    assert itr.in_parallel(lambda _: threading.get_ident(), range(3)) == [threading.get_ident()] * 3


def test_an_error_in_a_call_reaches_the_caller():
    with with_spare_threads(2), pytest.raises(ZeroDivisionError):
        itr.in_parallel(lambda item: 1 / item, [1, 0])


@pytest.mark.parametrize("learner", ["t", "x"])
def test_a_fit_on_its_own_is_the_same_on_any_number_of_threads(learner):
    trial, trees = itr.datasets.trial(5_000, heterogeneity=1), {"name": "lightgbm", "trees": 10}
    policies = (
        itr.fit(trial.study(), {"name": learner, "model": trees}, outcome_model=trees, n_jobs=threads)
        for threads in (1, 3)
    )
    pd.testing.assert_frame_equal(*(each.effects(trial.frame) for each in policies), check_exact=True)


@given(st.lists(st.booleans(), min_size=5, max_size=5))
def test_a_row_that_is_stored_once_stays_so(flags):
    costs = np.broadcast_to([0.0, 2.0], (5, 2))
    for rows in np.array(flags), np.flatnonzero(flags), slice(sum(flags)):
        taken = take_rows(costs, rows)
        assert np.array_equal(taken, costs[rows])
        assert len(taken) < 2 or np.shares_memory(taken[0], taken[1])
