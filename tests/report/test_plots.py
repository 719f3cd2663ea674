import io

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

import itrplatform as itr

PLOTS = (
    "policies",
    "average_effects",
    "budget_curve",
    "gates",
    "assignments",
    "importance",
    "overlap",
    "balance",
)


def axes():
    return Figure().add_subplot()


def dots(ax):
    return np.concatenate([line.get_xydata() for line in ax.lines if line.get_marker() == "o"])


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize("name", PLOTS)
def test_each_draws_awkward_names_on_the_given_axes(awkward, name):
    settings, ax = dict(matplotlib.rcParams.copy().find_all("^(?!backend)")), axes()
    assert getattr(awkward.plot, name)(ax=ax) is ax
    ax.figure.savefig(io.BytesIO(), format="svg")  # bad mathematics would raise here
    assert ax.has_data()
    assert dict(matplotlib.rcParams.find_all("^(?!backend)")) == settings


def test_policies_shows_the_gain_that_the_verdict_states(campaign):
    ax = campaign.plot.policies(ax=axes())
    names = [label.get_text() for label in ax.get_yticklabels()]
    shown = {names[int(y)]: x for x, y in dots(ax)}
    assert shown[campaign.verdict.policy] == pytest.approx(campaign.verdict.gain)
    assert set(shown) == {"dr", "policy_tree", "today"}


def test_the_curve_is_the_results(campaign):
    curve = campaign.curve().query("policy == 'dr'")
    lines = {line.get_label(): line for line in campaign.plot.budget_curve("dr", ax=axes()).lines}
    assert lines["Best first"].get_xydata() == pytest.approx(curve[["budget", "estimate"]].to_numpy())
    assert lines["At random"].get_ydata() == pytest.approx(curve.random.to_numpy())


def test_bars_are_as_long_as_the_deployed_shares(regime):
    bars = {each.get_label(): each for each in regime.plot.assignments(stage=1, ax=axes()).collections}
    share = (
        regime.table()
        .query("metric == 'share' and policy == 'dr' and stage == 1 and arm == 'honours'")
        .estimate.item()
    )
    assert bars["honours"].get_paths()[0].get_extents().width == pytest.approx(share)


def test_without_axes_it_opens_a_pyplot_figure(campaign):
    from matplotlib import pyplot

    figure = campaign.plot.policies({"spend": 500}).figure
    assert pyplot.gcf() is figure
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda plot: plot.gates("dr_statik"), "Did you mean 'dr_static'"),
        (lambda plot: plot.budget_curve(), "no budget curve"),
        (lambda plot: plot.policies(0.3), "no gain at that budget"),
        (lambda plot: plot.balance(stage=2), "no stage 2"),
        (lambda plot: plot.overlap("honors"), "Did you mean 'honours'"),
    ],
)
def test_what_cannot_be_drawn_is_explained(regime, call, message):
    with pytest.raises(itr.ItrError, match=message):
        call(regime.plot)
