import importlib
import io
import json
import re
import sys
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import skops.io
from lightgbm import LGBMRegressor
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import itrplatform as itr
from itrplatform.storage import trust
from itrplatform.storage.packing import audit
from itrplatform.storage.tags import import_class, saved_types
from itrplatform_connectors.delimited import Csv
from itrplatform_learners.stacking import Stack
from tests.saving.tables import LINEAR, QUICK, Homemade, customers, study_of

ROWS = customers(50, seed=1)
PLUGIN = """
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

class Plain:
    def __init__(self, slope):
        self.slope = slope
    def effects(self, values):
        return (values[:, 0] > 0) * self.slope - 0.5

@dataclass(frozen=True)
class Record:
    slope: float
    effects = Plain.effects

class Pair(NamedTuple):
    slope: float
    effects = Plain.effects

class Eager(Plain):
    def __setstate__(self, state):
        vars(self).update(state)

def function():
    pass
"""


@pytest.fixture(scope="module")
def policy():
    return itr.fit(study_of(customers()), LINEAR, **QUICK)


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """A third party's plugin, laid out as pip installs one."""
    itr.default_registry()
    site = tmp_path / "site"
    for name, text in {
        "acme/__init__.py": "",
        "acme/rules.py": PLUGIN,
        "acme_rules-1.2.dist-info/METADATA": "Name: acme-rules\nVersion: 1.2\n",
        "acme_rules-1.2.dist-info/entry_points.txt": "[itrplatform]\nacme = acme\n",
    }.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    monkeypatch.syspath_prepend(site)
    trust._packages.cache_clear()
    yield importlib.import_module("acme.rules")
    trust._packages.cache_clear()
    del sys.modules["acme"], sys.modules["acme.rules"]


def holding(policy, rule):
    return replace(policy, rules=(replace(policy.rules[0], rule=rule),))


def saved(policy):
    policy.save("policy")
    return json.loads(Path("policy/policy.json").read_text())["content"]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:X does not have valid")
@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(StandardScaler(), Ridge()),
        RandomForestRegressor(3),
        GradientBoostingRegressor(n_estimators=3),
        HistGradientBoostingRegressor(max_iter=3),
        MLPRegressor(hidden_layer_sizes=4, max_iter=5),
        LGBMRegressor(n_estimators=3, verbose=-1),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_common_estimators_need_no_pickle(estimator):
    policy = itr.fit(study_of(customers()), {"name": "dr", "model": estimator}, **QUICK)
    assert saved(policy)["encoding"] == "skops"
    assert itr.load_policy("policy").effects(ROWS).equals(policy.effects(ROWS))


@pytest.mark.parametrize("name", ["Plain", "Record", "Pair"])
def test_an_installed_plugins_data_needs_no_pickle(policy, plugin, name):
    policy = holding(policy, getattr(plugin, name)(1.0))
    assert "acme-rules==1.2" in saved(policy)["requires"]
    assert itr.load_policy("policy").assign(ROWS).equals(policy.assign(ROWS))


def with_schema(held, change):
    """A skops file of `held`, with its schema's text changed."""
    copy = io.BytesIO()
    with ZipFile(io.BytesIO(skops.io.dumps(held))) as source, ZipFile(copy, "w") as target:
        for name in source.namelist():
            member = source.read(name)
            target.writestr(name, change(member.decode()) if name == "schema.json" else member)
    return copy.getvalue()


def test_a_vetted_type_is_trusted_only_under_its_own_node():
    fitted = LGBMRegressor(n_estimators=1, verbose=-1).fit(np.eye(30), np.arange(30))
    assert audit(skops.io.dumps(fitted))[2] == []
    assert audit(skops.io.dumps(type(fitted.booster_)))[2] == ["lightgbm.basic.Booster"]


def test_an_old_protocol_is_refused():
    with pytest.raises(ValueError, match="old skops protocol"):
        audit(with_schema([1], lambda schema: re.sub(r'"protocol": \d+', '"protocol": 0', schema)))


def test_of_the_built_in_classes_only_fitted_ones_are_trusted():
    for held in (Csv(path="rows.csv"), Stack(np.ones(1), 0.0)):
        assert audit(skops.io.dumps(held))[2] == [f"{type(held).__module__}.{type(held).__name__}"]


def test_every_tag_names_a_class_and_no_file_names_that_class(policy):
    assert all(isinstance(import_class(name), type) for name in saved_types().values())
    with ZipFile(Path("policy", saved(policy)["rules"])) as rules:
        assert b"itrplatform_" not in rules.read("schema.json")


def test_a_missing_plugin_is_named(policy, plugin):
    saved(holding(policy, plugin.Plain(1.0)))
    sys.path.pop(0)
    trust._packages.cache_clear()
    with pytest.raises(itr.ItrError, match=r"acme\.rules\.Plain.*acme-rules==1\.2.*Install the plugin"):
        itr.load_policy("policy")


def test_a_plugins_code_is_not_trusted(plugin):
    for held in (plugin.Eager(1.0), plugin.function, plugin.Plain, FunctionTransformer(plugin.Plain)):
        assert audit(skops.io.dumps(held))[2]
    assert not trust.is_trusted("acme.rules.Path", {"ObjectNode"}, ())


def test_a_notebooks_class_loads_only_when_allowed(policy, monkeypatch):
    class Homemade:
        def effects(self, values):
            return (values[:, 0] > 0) - 0.5

        def __setstate__(self, state):
            Path("ran").touch()

    rule = Homemade()
    rule.closure = lambda: 1
    policy = holding(policy, rule)
    assert saved(policy)["encoding"] == "pickle"
    with pytest.raises(itr.ItrError, match=r"allow_pickle=True.*ITR_ALLOW_PICKLE"):
        itr.load_policy("policy")
    assert not Path("ran").exists()
    assert itr.load_policy("policy", allow_pickle=True).assign(ROWS).equals(policy.assign(ROWS))
    monkeypatch.setenv("ITR_ALLOW_PICKLE", "true")
    assert itr.load_policy("policy").assign(ROWS).equals(policy.assign(ROWS))


def test_a_result_outlives_policies_that_will_not_save_or_load():
    learners = [LINEAR, Homemade(label="locked", lock=True), Homemade(label="pickled", lock=False)]
    result = itr.run(study_of(customers()), learners, folds=2, tracking=False, **QUICK)
    with pytest.raises(itr.ItrError, match="'locked' cannot be saved"):
        result.policy("locked").save("policy")
    assert not Path("policy").exists()
    with pytest.warns(itr.ItrWarning, match="The rest of the result"):
        result.save("result")
        loaded = itr.load_result("result")
        loaded.save("again")
        allowed = itr.load_result("again", allow_pickle=True)
    assert loaded.table().equals(result.table())
    assert "pickled" in loaded.report()
    assert loaded.policy("dr").assign(ROWS).equals(result.policy("dr").assign(ROWS))
    for name, why in (("locked", "cannot be saved"), ("pickled", "allow_pickle")):
        with pytest.raises(itr.ItrError, match=why):
            loaded.policy(name).assign(ROWS)
    assert allowed.policy("pickled").assign(ROWS).equals(result.policy("pickled").assign(ROWS))
