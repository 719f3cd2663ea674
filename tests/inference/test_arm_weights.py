import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls

from itrplatform.evaluation.arm_weights import _contrast, _reciprocity


@given(st.lists(st.floats(-5, 5), min_size=2, max_size=6), st.integers(0, 5))
def test_the_weights_are_the_nearest_that_keep_the_test_valid(preferences, arm):
    arms = np.eye(len(preferences))
    arm %= len(arms)
    over_arm = np.delete(arms - arms[:, [arm]], arm, axis=1)
    nearest = over_arm @ nnls(over_arm, preferences)[0]
    assert _contrast(np.array(preferences)[:, None], arm)[:, 0] == pytest.approx(nearest, abs=1e-6)


@pytest.mark.parametrize("local", [False, True])
def test_reciprocity_equals_its_formula_for_a_linear_smoother(local):
    rng = np.random.default_rng(0)
    design = np.eye(30)[np.arange(900) % 30] if local else rng.normal(size=(900, 30))
    smoother = design @ np.linalg.pinv(design)
    effect = design @ rng.normal(size=30)
    by_fold = effect + 1e-3 * rng.normal(size=(20, 5, 900)) @ smoother
    weighed = effect > 0
    expected = (smoother[weighed][:, weighed] ** 2).sum() / (smoother[weighed] ** 2).sum()
    preferences = list(np.stack([0 * by_fold, by_fold], axis=2))
    assert _reciprocity(preferences, arm=0) == pytest.approx(expected, abs=0.1)
