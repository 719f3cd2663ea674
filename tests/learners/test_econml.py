import subprocess
import sys

import numpy as np
import pytest

import itrplatform as itr
from tests.learners.helpers import error, simulated

pytest.importorskip("econml")
# EconML calls scikit-learn in ways that it has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

LINEAR = {"name": "econml", "estimator": "LinearDML", "options": {"model_y": "linear", "model_t": "linear"}}


def resolve(spec):
    return itr.default_registry().resolve(itr.Learner, spec)


def test_the_forest_learns_several_arms():
    frame, truth, options = simulated(arms=3)
    assert error({"name": "causal_forest", "trees": 20, "min_leaf": 20}, frame, truth, options) < 0.35


@pytest.mark.parametrize("spec", [LINEAR, {"name": "econml", "estimator": "econml.metalearners.TLearner"}])
def test_a_class_named_in_a_study_file_adjusts_for_confounders(spec):
    assert error(spec, *simulated(confounded=True)) < 0.3


def test_an_instance_is_copied_and_seeded():
    from econml.dml import LinearDML

    frame, _, options = simulated(rows=400)
    estimator = LinearDML(discrete_treatment=True, model_y="linear", model_t="linear")
    learner, study = {"name": "econml", "estimator": estimator}, itr.Study(frame, **options)
    first, second = (itr.fit(study, learner=learner, seed=1).effects(frame) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert estimator.random_state is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": "LinearDLM"}, "Did you mean 'LinearDML'"),
        ({"estimator": "collections.OrderedDict"}, "Unknown EconML estimator"),
        ({"estimator": "LinearDML", "options": {"modely": "linear"}}, "Did you mean 'model_y'"),
        ({"estimator": 3}, "not an EconML estimator"),
    ],
)
def test_mistakes_are_named_before_any_fitting(options, message):
    with pytest.raises(itr.ItrError, match=message):
        resolve({"name": "econml", **options})


def test_weights_are_refused_by_an_estimator_without_them():
    frame, _, options = simulated(rows=300)
    study = itr.Study(frame.assign(weight=1 + frame.index % 2), weights="weight", **options)
    with pytest.raises(itr.ItrError, match="TLearner takes no weights"):
        itr.fit(study, learner={"name": "econml", "estimator": "TLearner"})


def test_without_econml_the_learners_are_listed_and_name_the_extra():
    script = (
        "import sys; sys.modules['econml'] = None; import itrplatform as itr;"
        "itr.default_registry().resolve(itr.Learner, 'causal_forest')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (
        "ItrError: The 'causal_forest' learner needs EconML: pip install 'itrplatform[econml]'" in done.stderr
    )
