"""Each component here has one flaw. Its check must name that clause, and say something useful."""

import threading
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pytest

import itrplatform as itr
from itrplatform import testing


def failure(check, subject, **options):
    with pytest.raises(testing.ContractError) as caught:
        check(subject, **options)
    return caught.value


def design(values):
    filled = np.nan_to_num(values)
    return np.column_stack([np.ones(len(values)), filled, filled**2])


def least_squares(values, target, weights):
    root = np.sqrt(weights)[:, None]
    return np.linalg.lstsq(design(values) * root, target.reshape(len(root), -1) * root)[0]


@dataclass
class Line:
    slopes: Any
    flaw: str = ""
    extra: Any = None

    def effects(self, values):
        if self.flaw == "centres each batch":
            values = values - np.nan_to_num(values).mean(axis=0) / 100
        gaps = values.sum(axis=1, keepdims=True) * 0 if self.flaw == "passes NaN on" else 0
        return design(values) @ self.slopes + gaps

    def predict(self, values):
        predicted = self.effects(values)[:, 0]
        return predicted.clip(0, 1) if self.extra == "probability" else predicted


class Flawed(itr.Learner):
    flaw: str = ""
    seen: ClassVar[list] = []

    def fit(self, decision, seed):
        values, weights = decision.features.values, decision.weights
        effects, extra = decision.gamma[:, 1:] - decision.gamma[:, :1], None
        match self.flaw:
            case "flips the sign":
                effects = -effects
            case "ignores weights":
                weights = np.ones(len(weights))
            case "knows two arms":
                effects = effects[:, :1]
            case "reads confounders":
                values = decision.adjustment.values
            case "draws globally":
                np.random.random()  # noqa: NPY002
            case "ignores the seed":
                effects = effects + np.random.default_rng().normal(scale=1e-7, size=effects.shape)
            case "prints":
                print("fitting")
            case "remembers":
                self.seen.append(decision.outcome.mean())
                effects = effects + np.mean(self.seen) / 100
            case "keeps rows":
                extra = values
            case "holds a lock":
                extra = threading.Lock()
        return Line(least_squares(values, effects, weights), self.flaw, extra)


def test_a_sound_learner_passes():
    testing.check_learner(Flawed)


LEARNER_CLAUSES = (
    "learning", "labels", "missing_values", "categories", "no_features", "binary_outcome", "confounders",
    "costs", "several_arms", "weights", "seeding", "single_rows", "no_rows_kept", "no_leak",
    "save_and_load",
)  # fmt: skip


@pytest.mark.parametrize(
    ("flaw", "clause", "advice"),
    [
        ("flips the sign", "learning", "their best arm"),
        ("passes NaN on", "missing_values", "not finite"),
        ("ignores weights", "weights", "supports_weights = False"),
        ("knows two arms", "several_arms", "supports_several_arms = False"),
        ("reads confounders", "confounders", "decision.features"),
        ("draws globally", "seeding", "default_rng(seed)"),
        ("ignores the seed", "seeding", "one seed differed"),
        ("prints", "seeding", "fitting"),
        ("remembers", "no_leak", "Keep nothing from one call"),
        ("centres each batch", "single_rows", "rest of its batch"),
        ("keeps rows", "no_rows_kept", "training rows"),
        ("holds a lock", "save_and_load", "cannot be saved"),
    ],
)
def test_a_flawed_learner_fails(flaw, clause, advice):
    others = [each for each in LEARNER_CLAUSES if each != clause]
    error = failure(testing.check_learner, Flawed(flaw=flaw), skip=others)
    assert error.broken == (clause,)
    assert advice in str(error)


def test_what_a_learner_declares_it_lacks_is_not_checked():
    class Modest(Flawed):
        supports_weights = False

    testing.check_learner(Modest(flaw="ignores weights"))


def test_a_class_outside_any_plugin_needs_pickle():
    assert failure(testing.check_learner, Flawed, allow_pickle=False).broken == ("save_and_load",)


def test_a_misspelt_clause_is_refused():
    with pytest.raises(itr.ItrError, match="Did you mean 'weights'"):
        testing.check_learner(Flawed, skip=["wieghts"])


def test_one_cause_is_told_once():
    class Unfinished(itr.Learner):
        def fit(self, decision, seed):
            raise NotImplementedError("to do")

    with pytest.raises(testing.ContractError, match="The same breaks labels, missing_values") as caught:
        testing.check_learner(Unfinished)
    assert str(caught.value).count("to do") == 1


class Regression(itr.Model):
    flaw: str = ""

    def fit(self, examples, seed):
        weights = np.ones(len(examples.target)) if self.flaw == "ignores weights" else examples.weights
        slopes = least_squares(examples.features.values, examples.target, weights)
        if self.flaw == "gives classes" and set(examples.target) == {0, 1}:
            return Line(1e9 * (slopes - 0.5 * np.eye(len(slopes), 1)), extra="probability")
        return Line(slopes, self.flaw, "probability" if set(examples.target) == {0, 1} else None)


@pytest.mark.parametrize(
    ("flaw", "clause"),
    [("ignores weights", "weights"), ("gives classes", "binary_target"), ("passes NaN on", "missing_values")],
)
def test_a_flawed_model_breaks_just_that_clause(flaw, clause):
    assert failure(testing.check_model, Regression(flaw=flaw)).broken == (clause,)


class Chances(itr.PropensityModel):
    flaw: str

    def probabilities(self, training, new, seed):
        taught = new if self.flaw == "peeks" else training
        slopes = least_squares(taught.features.values, np.eye(new.arms)[taught.arm], taught.weights)
        chances = (design(new.features.values) @ slopes).clip(0.01)
        if self.flaw != "does not normalize":
            chances /= chances.sum(axis=1, keepdims=True)
        return chances[:, ::-1] if self.flaw == "swaps columns" else chances


@pytest.mark.parametrize(
    ("flaw", "clause", "advice"),
    [
        ("peeks", "no_leak", "new.arm"),
        ("swaps columns", "learning", "Column 0 is the control"),
        ("does not normalize", "several_arms", "sum to 1"),
    ],
)
def test_a_flawed_propensity_model_fails(flaw, clause, advice):
    error = failure(testing.check_propensity_model, Chances(flaw=flaw))
    assert clause in error.broken
    assert advice in str(error)


class Measure(itr.Metric):
    flaw: str

    def measure(self, held_out):
        values = held_out.gamma[:, 1] * (held_out.arm == 1)
        match self.flaw:
            case "ignores weights":
                return float(values.mean())
            case "is overconfident":
                return held_out.quantity(held_out.mean(values).value, values / 5)
            case "knows two arms":
                return held_out.mean(held_out.gamma @ [-1, 1])
            case "reads labels":
                return held_out.mean(values) * (1 + ("new" in held_out.scores.arms))
        return float("nan")


@pytest.mark.parametrize(
    ("flaw", "clause", "advice"),
    [
        ("ignores weights", "weights", "held_out.mean"),
        ("is overconfident", "errors", "influence values"),
        ("knows two arms", "several_arms", "supports_several_arms = False"),
        ("reads labels", "labels", "Renaming"),
        ("gives NaN", "measuring", "Raise an ItrError"),
    ],
)
def test_a_flawed_metric_fails(flaw, clause, advice):
    error = failure(testing.check_metric, Measure(flaw=flaw))
    assert error.broken[0] == clause
    assert advice in str(error)


class Plain(itr.Connector):
    path: str
    flaw: str

    def read(self, columns=None, text=()):
        kinds = {} if self.flaw == "parses codes" else dict.fromkeys(text, str)
        frame = pd.read_csv(
            self.path, dtype=kinds, usecols=columns if self.flaw == "lets errors out" else None
        )
        return frame.fillna(0) if self.flaw == "fills gaps" else frame

    def batches(self, columns=None, text=()):
        yield self.read(columns, text).iloc[: -1 if self.flaw == "drops a row" else None]


@pytest.mark.parametrize(
    ("flaw", "clause", "advice"),
    [
        ("parses codes", "text", "'01'"),
        ("fills gaps", "missing_values", "came back changed"),
        ("drops a row", "batches", "599 of 600"),
        ("lets errors out", "absent_column", "ValueError"),
    ],
)
def test_a_flawed_connector_fails(flaw, clause, advice):
    def store(frame, folder):
        frame.to_csv(folder / "table", index=False)
        return Plain(path=str(folder / "table"), flaw=flaw)

    error = failure(testing.check_connector, store)
    assert clause in error.broken
    assert advice in str(error)
