"""One study through the product's own cross-fitting and assessment, with models that fit in a moment."""

import argparse
from dataclasses import dataclass, replace

import numpy as np

import itrplatform as itr
from benchmarks.coverage.parts import LeastSquares, Line, Logistic
from itrplatform.crossfit.workers import Workers
from itrplatform.pipeline.job import EvaluationJob
from itrplatform.pipeline.run import run_in_memory
from itrplatform.pipeline.settings import RunSettings


@dataclass(frozen=True)
class _Filling:
    line: Line

    def predict(self, values):
        return self.line.predict(np.nan_to_num(values))


class Straight(LeastSquares):
    """Reads a missing value, which only a unit that left or skipped a stage has, as 0."""

    def fit(self, examples, seed):
        return _Filling(super().fit(_filled(examples), seed))


class Logit(Logistic):
    def probabilities(self, training, new, seed):
        return super().probabilities(training, _filled(new), seed)


def _filled(units):
    return replace(units, features=replace(units.features, values=np.nan_to_num(units.features.values)))


CHEAP = {"outcome_model": Straight(), "propensity": Logit()}


def learn(study, rules, **options):
    """The findings on a dynamic regime, a static one and `rules`; and the first fold's two policies."""
    learner = {"name": "dr", "model": Straight(), "label": "learned"}
    settings = RunSettings(
        learners=[learner], regime="both", baselines=rules, metrics=[], tracking=False, **CHEAP | options
    )
    job = EvaluationJob.from_settings(settings, len(study.spec.decisions), itr.default_registry())
    result = run_in_memory(study, replace(job, refits=False), Workers())
    return result.findings, result.policies


def evaluate(study, rules, **options):
    """The table's row for each fixed rule's value."""
    table = itr.evaluate(study, rules=rules, metrics=[], tracking=False, n_jobs=1, **CHEAP | options).table()
    return table[table.metric == "pav"].set_index("policy")


def values(study, rules, **options):
    return evaluate(study, rules, **options).estimate


def repetitions(default):
    parser = argparse.ArgumentParser()
    parser.add_argument("--repetitions", type=int, default=default)
    return parser.parse_args().repetitions
