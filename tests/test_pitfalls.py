"""What users of uplift tools trip over, through the public API."""

import tracemalloc
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import itrplatform as itr

LINEAR = {"name": "dr", "model": "linear"}
QUICK = {"outcome_model": "linear", "tracking": False}
ROLES = {"treatment": "t", "control": 0, "outcome": "y", "features": ["a", "b"], "design": "randomized"}


def trial(n=800, seed=0, share=0.5, effect=0.0, slope=1.0):
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, n))
    t = (rng.random(n) < share).astype(int)
    return pd.DataFrame({"a": a, "b": b, "t": t, "y": b + t * (effect + slope * a) + noise})


def study(frame, **roles):
    return itr.Study(frame, **ROLES | roles)


def run(study, learners=LINEAR, **options):
    return itr.run(study, learners, **QUICK | options)


def fit(study, learner=LINEAR):
    return itr.fit(study, learner, outcome_model="linear")


def rows(result, metric):
    return result.table().query("metric == @metric")


def test_ties_row_order_and_a_second_model_change_nothing():
    frame = trial().assign(s=lambda f: f.a.round())
    alone = itr.evaluate(study(frame), scores=["s"], budgets=[0.2], **QUICK)
    beside = itr.evaluate(study(frame.sort_values("t")), scores=["s", "b"], budgets=[0.2], **QUICK)
    for metric in ("pav", "pape", "aupec", "qini", "gates"):
        one, two = (
            rows(r, metric).query("policy == 's'")[["estimate", "std_error"]] for r in (alone, beside)
        )
        assert len(one)
        np.testing.assert_allclose(one, two, atol=1e-10)


@pytest.mark.parametrize("effect", [-1.0, 0.0])
def test_a_negative_or_zero_average_effect(effect):
    result = itr.evaluate(study(trial(4000, effect=effect)), scores=["a"], **QUICK)
    assert rows(result, "pape").estimate.item() == pytest.approx(0.399, abs=0.08)


@pytest.mark.parametrize("inference", ["influence", "neyman"])
def test_the_top_of_the_ranking_holds_one_arm(inference):
    frame = trial().assign(s=lambda f: f.t * 10 + f.a)
    result = itr.evaluate(study(frame), scores=["s"], budgets=[0.1], inference=inference, **QUICK)
    assert np.isfinite(result.table().estimate).all()
    assert (rows(result, "pape").budget == 0.1).any() or "arm" in " ".join(result.findings.left_out)


@pytest.mark.parametrize(
    ("roles", "options", "nearest"),
    [
        ({"wieghts": "a"}, {}, "weights"),
        ({}, {"budgest": [0.2]}, "budgets"),
        ({"outcome": "yy"}, {}, "y"),
        ({}, {"learners": "atuo"}, "auto"),
        ({"control": "nothnig"}, {}, "nothing"),
    ],
)
def test_a_misspelling_gets_the_nearest_name(roles, options, nearest):
    frame = trial().assign(t=lambda f: np.where(f.t, "mail", "nothing"))
    with pytest.raises(itr.ItrError, match=f"Did you mean '{nearest}'"):
        run(study(frame, **{"control": "nothing"} | roles), **options)


@pytest.mark.parametrize("share", [0.3, 0.95])
def test_an_unequal_split(share):
    result = run(study(trial(4000, share=share, effect=1.0)))
    assert abs(rows(result, "ate").estimate.item() - 1) < 3 * rows(result, "ate").std_error.item()
    assert result.policy(result.verdict.policy).assign(pd.DataFrame({"a": [-4, 3], "b": 0})).tolist() == [
        0,
        1,
    ]


def test_indexes_are_kept_aligned_or_refused():
    frame = trial().set_axis([f"u{n}" for n in range(800)])
    policy = fit(study(frame))
    for other in (frame.sample(frac=1, random_state=0), frame.iloc[[0, 0, 1]]):
        pd.testing.assert_series_equal(policy.assign(other), policy.assign(frame).loc[other.index])
    first, second = (itr.evaluate(study(frame), scores={"s": s}, **QUICK) for s in (frame.a, frame.a[::-1]))
    pd.testing.assert_frame_equal(first.table(), second.table())
    with pytest.raises(itr.ItrError, match="index"):
        itr.evaluate(study(frame), scores={"s": frame.a.reset_index(drop=True)}, **QUICK)


@pytest.mark.parametrize("arms", [["None", "50% (new)"], [-1, 1], list("jabcdefghi")])
def test_every_output_has_the_users_labels(arms):
    frame = trial().assign(t=np.resize(arms, 800))
    result = run(study(frame, control=arms[0]))
    assert list(result.policy().effects(frame)) == arms[1:] == rows(result, "ate").arm.tolist()
    assert {*result.policy().assign(frame), *result.held_out().arm} <= set(arms)


def test_lower_is_better():
    frame = trial()
    lower, negated = run(study(frame, minimize=True)), run(study(frame.assign(y=-frame.y)))
    assert lower.policy().assign(frame).equals(negated.policy().assign(frame))
    np.testing.assert_allclose(rows(lower, "pav").estimate, -rows(negated, "pav").estimate)
    assert (rows(lower, "gain").estimate > 0).all()


@pytest.mark.parametrize("learner", [LINEAR, {"name": "t", "model": LogisticRegression()}])
def test_a_binary_outcome_gives_differences_of_probabilities(learner):
    frame = trial().assign(y=lambda f: f.y > 0)
    effects = fit(study(frame), learner).effects(frame * 5)[1]
    assert effects.between(-1, 1).all() and effects.nunique() > 100


def test_missing_features_also_where_training_had_none():
    frame = trial().assign(a=lambda f: f.a.mask(f.index % 7 == 0))
    assert np.isfinite(fit(study(frame)).effects(frame.assign(b=frame.b.mask(frame.a > 0)))[1]).all()


@pytest.mark.parametrize("name", ["y", "t"])
def test_a_missing_outcome_or_treatment(name):
    frame = trial()
    frame[name] = frame[name].mask(frame.index.isin([4, 17, 20]))
    with pytest.raises(itr.ItrError, match=r"3 rows \(first: 4, 17, 20\)"):
        study(frame)
    assert sum(run(study(frame, missing="drop")).about["dropped"].values()) == 3


def test_features_of_every_type(tmp_path):
    frame = trial().assign(
        text=lambda f: np.where(f.a > 0, "up", "down"),
        category=lambda f: pd.qcut(f.b, 3),
        flag=lambda f: f.b > 0,
        nullable=pd.array([1, None] * 400),
        day=pd.date_range("2020-01-01", periods=800),
        email=[f"{n}@example.com" for n in range(800)],
    )
    policy = fit(study(frame, features=frame.columns[4:]))
    with pytest.warns(itr.ItrWarning, match="400 rows of 'text'"):
        assert (policy.assign(frame) == (frame.a > 0)).mean() > 0.9
        policy.assign(frame.assign(text=["up", "new"] * 400))
    policy.save("policy")
    assert not any(b"@example" in file.read_bytes() for file in (tmp_path / "policy").iterdir())


def test_columns_are_matched_by_name():
    frame = trial()
    policy = fit(study(frame))
    assert policy.assign(frame[["y", "b", "a"]]).equals(policy.assign(frame))
    with pytest.raises(itr.ItrError, match="'b'"):
        policy.assign(frame[["a"]])


@pytest.mark.parametrize("leak", ["y", "t", "Y "])
def test_the_outcome_or_treatment_as_a_feature(leak):
    with pytest.raises(itr.ItrError, match=r"(?i)feature"):
        study(trial(), features=["a", leak])


@pytest.mark.filterwarnings("ignore::itrplatform.ItrWarning")
def test_propensities_at_zero_and_one():
    frame = trial().assign(t=lambda f: (f.b > 0).astype(int))
    try:
        verdict = run(study(frame, design="observational"), propensity="logistic").verdict
    except itr.ItrError as error:
        message = str(error)
    else:
        assert verdict.withheld and not verdict.personalize
        message = verdict.text
    assert "overlap" in message or "propensit" in message


@pytest.mark.filterwarnings("ignore::itrplatform.ItrWarning")
def test_confounded_data_called_randomized():
    verdict = run(itr.datasets.trial(confounding=1.5).study(design="randomized")).verdict
    assert verdict.withheld and not verdict.personalize


def test_star_gets_its_verdict(real_data):
    frame = pd.read_csv(real_data / "star.csv")
    features = [name for name in frame if name != "treatment" and not name.startswith("g3")]
    assert not run(
        study(frame, treatment="treatment", outcome="g3tlangss", features=features)
    ).verdict.withheld


def test_too_few_units_of_an_arm():
    frame = trial().assign(later=["rare"] * 2 + ["usual"] * 798)
    with pytest.raises(itr.ItrError, match="rare"):
        run(study(frame, treatment="later", control="usual"))
    stages = [itr.Stage(treatment=t, control=c, features=[]) for t, c in (("t", 0), ("later", "usual"))]
    result = run(itr.Study(frame, stages=stages, outcome="y", design="randomized"))
    assert "0 > rare" in " ".join(result.notes)
    assert not result.table().query("metric == 'share' and arm == 'rare'").estimate.any()


def test_no_heterogeneity():
    assert not run(study(trial(2000, effect=0.5, slope=0))).verdict.personalize


def test_a_policy_on_its_own_training_rows():
    frame = trial()
    policy = fit(study(frame))
    with pytest.raises(itr.ItrError, match="trained on"):
        itr.evaluate(study(frame[::-1]), rules={"p": policy}, **QUICK)
    again = frame.assign(t=trial(seed=1).t, y=trial(seed=1).y)
    assert len(rows(itr.evaluate(study(again), rules={"p": policy}, **QUICK), "pav"))


def test_the_number_of_workers_changes_nothing():
    learner = {"name": "dr", "model": {"name": "lightgbm", "trees": 10}}
    one, two = (run(study(trial()), learner, n_jobs=workers).table() for workers in (1, 2))
    pd.testing.assert_frame_equal(one, two, check_exact=True)


def test_a_learner_defined_in_a_script():
    class Effects:
        def effects(self, values):
            return values[:, :1]

    class Mine(itr.Learner):
        name: ClassVar[str] = "mine"

        def fit(self, decision, seed):
            return Effects()

    result = run(study(trial()), Mine(), n_jobs=2)
    result.save("result")
    pd.testing.assert_frame_equal(itr.load_result("result").table(), result.table())
    result.policy().save("policy")
    with pytest.raises(itr.ItrError, match="allow_pickle"):
        itr.load_policy("policy")
    assert (
        itr.load_policy("policy", allow_pickle=True).assign(trial()).equals(result.policy().assign(trial()))
    )


def test_memory_is_linear_in_the_rows():
    def peak(n):
        simulated = itr.datasets.trial(n, features=20)
        tracemalloc.start()
        try:
            run(simulated.study(), folds=2, n_jobs=1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(40_000) < 5 * peak(10_000)


def staged(count):
    frame = trial(4096).assign(**{f"t{n}": np.arange(4096) >> n & 1 for n in range(count)})
    stages = [itr.Stage(treatment=f"t{n}", control=0, features=[]) for n in range(count)]
    return itr.Study(frame, stages=stages, outcome="y", design="randomized")


@pytest.mark.parametrize(
    ("what", "attempt"),
    [
        ("arms", lambda: study(trial().assign(t=np.arange(800) % 101))),
        ("stages", lambda: staged(21)),
        ("treatment sequences", lambda: run(staged(11), regime="static")),
        ("folds", lambda: run(study(trial()), folds=101)),
        ("budgets", lambda: run(study(trial()), budgets=np.linspace(0.1, 0.9, 201))),
    ],
)
def test_limits_are_refused_at_once(what, attempt):
    with pytest.raises(itr.ItrError, match=f"{what}; the limit is"):
        attempt()
