"""The simulations' stated truths, against their rows and against closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import itrplatform as itr
from itrplatform.datasets import campaign, honours, pham, trial

EVERY = [campaign, trial, pham, honours]


@pytest.mark.parametrize("simulate", EVERY)
def test_a_seed_fixes_the_rows(simulate):
    pd.testing.assert_frame_equal(simulate(300, 1).frame, simulate(300, 1).frame)
    assert not simulate(300, 1).frame.equals(simulate(300, 2).frame)
    assert "simulated" in simulate(300).study().spec.name


@pytest.mark.parametrize("simulate", EVERY)
def test_weighted_rows_agree_with_the_true_value(simulate):
    simulation = simulate(100_000)
    frame, world = simulation.frame, simulation.world
    for arm in world.arms:
        steps = [
            (frame[name] == arm) / simulation.probabilities(stage=at)[arm]
            for at, name in enumerate(world.treatments)
        ]
        errors = np.prod(steps, axis=0) * (frame[world.results[-1]] - simulation.value(arm))
        assert abs(errors.mean()) < 3.5 * errors.sem()


def test_the_trial_has_the_closed_form_values():
    simulation = trial(effect=0.5, heterogeneity=2.0)
    assert simulation.value(1) == pytest.approx(0.5, abs=1e-3)
    best = 0.5 * norm.cdf(0.25) + 2 * norm.pdf(0.25)
    assert simulation.best_value() == pytest.approx(best, abs=1e-3)
    assert simulation.value(lambda rows: (simulation.effects(rows)[1] > 0).astype(int)) == pytest.approx(
        best, abs=1e-3
    )


def test_honours_has_the_closed_form_values():
    school = honours(10)
    home = 2 * 0.4 - 3 * 0.3
    assert school.value("regular") == pytest.approx(70 + 1.7 * home, abs=1e-3)
    assert school.value(["honours", "regular"]) == pytest.approx(70 + 1.7 * home - 0.7 * 3.5, abs=1e-3)
    first_year = honours(10, years=1).effects()
    np.testing.assert_allclose(school.effects(later=["regular"]), 0.7 * first_year, atol=1e-6)
    np.testing.assert_allclose(
        honours(10, years=3).effects(later=["regular"] * 2), 0.49 * first_year, atol=1e-6
    )
    assert (honours(years=1).effects() < 0).all(axis=None)


def test_phams_standard_deviations():
    for stage, simulation, (effect, transformed) in [
        (0, pham(stages=1), (1.34, 2.41)),
        (1, pham(), (2.52, 3.21)),
    ]:
        frame = simulation.frame
        assert simulation.effects(stage=stage)[1].std() == pytest.approx(effect, abs=0.04)
        assert (frame[f"y{stage + 1}"] * (4 * frame[f"w{stage}"] - 2)).std() == pytest.approx(
            transformed, abs=0.04
        )


@pytest.mark.parametrize("arms", [2, 3])
def test_the_campaign_rewards_personalizing(arms):
    simulation = campaign(arms=arms)
    assert simulation.best_value() > 1.1 * max(map(simulation.value, simulation.world.arms))
    assert (simulation.effects() < -0.05).all(axis=1).mean() > 0.1
    assert simulation.frame[["age", "open_rate"]].isna().any().all()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: trial(0), "number of rows"),
        (lambda: campaign(arms=4), "2 or 3 arms"),
        (lambda: honours(10).value("honors"), "Did you mean 'honours'"),
        (lambda: honours(10).value(["honours"]), "lists 1 stages"),
        (lambda: honours(10).effects(stage=2), "no stage 2"),
        (lambda: honours(10).effects(later=[]), "one arm for each"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(itr.ItrError, match=message):
        mistake()
