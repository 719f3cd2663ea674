import re
import subprocess
import sys
import warnings
from inspect import getmembers, signature
from pathlib import Path

import pytest

import itrplatform as itr
from itrplatform.extension import hookspecs

QUICK = {"outcome_model": "linear", "folds": 2, "metrics": [], "tracking": False}


class Everyone:
    def assign(self, values):
        return [1] * len(values)


class Generous(itr.Learner):
    name = "generous"

    def fit(self, decision, seed):
        return Everyone()


@pytest.fixture
def study():
    return itr.datasets.trial(200).study()


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays out a one-module plugin as pip would."""

    def lay_out(name, code):
        (tmp_path / f"{name}.py").write_text(f"from itrplatform import hookimpl\n{code}")
        record = tmp_path / f"{name}-1.dist-info"
        record.mkdir()
        (record / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (record / "entry_points.txt").write_text(f"[itrplatform]\n{name} = {name}\n")
        monkeypatch.syspath_prepend(tmp_path)

    return lay_out


@pytest.mark.parametrize(
    ("name", "code", "cause"),
    [
        ("a_fails_on_import", "import absent_library", "absent_library"),
        (
            "a_fails_in_hook",
            "@hookimpl\ndef register_learners(register): import absent_library",
            "absent_library",
        ),
        ("a_misspelt_hook", "@hookimpl\ndef register_lerners(register): ...", "register_lerners"),
        ("a_misspelt_argument", "@hookimpl\ndef on_run_end(run, results): ...", "results"),
    ],
)
def test_a_broken_plugin_is_named_and_the_others_work(install, study, name, code, cause):
    install(name, code)
    with pytest.warns(itr.ItrWarning, match=f"(?s){name}.*{cause}"):
        registry = itr.Registry()
        result = itr.run(study, {"name": "dr", "model": "linear"}, registry=registry, **QUICK)
    assert list(result.policies) == ["dr"]
    with pytest.raises(itr.ItrError, match=f"(?s)Unknown learner 'theirs'.*{name}.*{cause}"):
        itr.run(study, "theirs", registry=registry, **QUICK)


def test_a_duplicate_name_names_both_classes():
    class Impostor(Generous):
        name = "dr"

    registry = itr.Registry()
    with pytest.raises(itr.ItrError, match=r"'dr'.*DRLearner.*Impostor"):
        registry.register(Impostor)
    assert registry.components("learner")["dr"] is not Impostor


def test_a_duplicate_between_plugins_is_refused(install):
    code = "import itrplatform as itr\nclass Twin(itr.Learner): name = 'dr'\n"
    install("twin", f"{code}@hookimpl\ndef register_learners(register): register(Twin)")
    with pytest.raises(itr.ItrError, match=r"DRLearner and twin\.Twin"):
        itr.Registry().components("learner")


def test_running_a_cell_again_replaces_its_class():
    registry = itr.Registry()
    for _ in range(2):

        class Draft(Generous):
            name = "draft"

        registry.register(Draft)
    assert registry.components("learner")["draft"] is Draft
    assert "draft" not in itr.Registry().components("learner")


@pytest.mark.parametrize("given", [Generous(), dict, "dr"])
def test_only_component_classes_can_be_registered(given):
    with pytest.raises(itr.ItrError, match="Cannot register"):
        itr.Registry().register(given)


def test_a_misspelt_option_gets_the_nearest(study):
    with pytest.raises(itr.ItrError, match="Did you mean 'model'"):
        itr.run(study, {"name": "dr", "modle": "linear"}, **QUICK)


SCRIPT = """
import joblib, numpy as np, itrplatform as itr

class Line:
    def __init__(self, slopes): self.slopes = slopes
    def effects(self, values): return values @ self.slopes

@itr.register
class Mine(itr.Learner):
    name = "mine"
    def fit(self, decision, seed):
        return Line(np.linalg.lstsq(decision.features.values, decision.gamma @ [-1, 1])[0])

def run(n_jobs):
    study = itr.datasets.trial(400).study()
    return itr.run(study, "mine", n_jobs=n_jobs, folds=2, outcome_model="linear", metrics=[], tracking=False)

alone, threads = run(1), run(2)
with joblib.parallel_config(backend="loky"):
    processes = run(2)
assert alone.verdict.personalize
assert alone.table().equals(threads.table()) and alone.table().equals(processes.table())
processes.policy().save("policy")
"""


def test_a_class_registered_in_a_script_runs_in_parallel_and_is_saved(study):
    Path("script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "script.py"], check=True)
    with pytest.raises(itr.ItrError, match="allow_pickle=True"):
        itr.load_policy("policy")
    assert set(itr.load_policy("policy", allow_pickle=True).assign(study.frame)) == {0, 1}


class Diary:
    def __init__(self):
        self.events = []

    @itr.hookimpl
    def on_run_start(self, run):
        self.events.append("start")

    @itr.hookimpl
    def on_run_end(self, run, result):
        self.events.append("end")

    @itr.hookimpl
    def on_run_error(self, run, error):
        self.events.append(f"error: {error}")


def watched(*observers):
    registry = itr.Registry()
    for observer in observers:
        registry.add_plugin(observer, type(observer).__name__)
    return registry


def test_an_observer_that_fails_at_the_end_loses_nothing(study):
    class Faulty:
        @itr.hookimpl
        def on_run_end(self, run, result):
            raise OSError("disk full")

    diary = Diary()
    with pytest.warns(itr.ItrWarning, match="Faulty failed in on_run_end.*disk full"):
        result = itr.run(study, Generous, registry=watched(diary, Faulty()), **QUICK)
    assert diary.events == ["start", "end"]
    assert "disk full" in str(result)
    assert set(result.policy().assign(study.frame)) == {1}


def test_an_observer_can_stop_a_run_before_any_fitting(study):
    class Veto:
        @itr.hookimpl
        def on_run_start(self, run):
            raise itr.ItrError("Not today.")

    class Unreached(itr.Learner):
        def fit(self, decision, seed):
            pytest.fail("it was fitted")

    diary = Diary()
    with pytest.raises(itr.ItrError, match="Not today"):
        itr.run(study, Unreached, registry=watched(Veto(), diary), **QUICK)
    assert diary.events == ["start", "error: Not today."]


def test_an_observers_failure_does_not_hide_the_runs(study):
    class Faulty:
        @itr.hookimpl
        def on_run_error(self, run, error):
            raise OSError("disk full")

    class Failing(itr.Learner):
        def fit(self, decision, seed):
            raise itr.ItrError("No rule.")

    diary = Diary()
    with warnings.catch_warnings(action="ignore"), pytest.raises(itr.ItrError, match="No rule"):
        itr.run(study, Failing, registry=watched(diary, Faulty()), **QUICK)
    assert diary.events == ["start", "error: No rule."]


def test_the_guide_lists_every_hook_with_its_arguments():
    guide = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text(encoding="utf-8")
    listed = re.findall(r"^\| `(\w+\(.*?\))` \|", guide.partition("## Hooks")[2], re.MULTILINE)
    hooks = getmembers(hookspecs, lambda member: hasattr(member, f"{hookspecs.PROJECT}_spec"))
    assert sorted(listed) == [f"{name}({', '.join(signature(hook).parameters)})" for name, hook in hooks]
