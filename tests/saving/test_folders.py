import itertools
import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import itrplatform as itr
from itrplatform.files import atomic_file
from tests.saving.tables import HOSTILE_ARMS, LINEAR, QUICK, customers, study_of


@pytest.fixture(scope="module")
def policies():
    return [itr.fit(study_of(customers(seed=seed)), LINEAR, seed=seed, **QUICK) for seed in (0, 1)]


@pytest.mark.parametrize("arms", [(0, 1), (False, True), (0.0, 0.5, 1.0), ("0", "1"), (1, -1), HOSTILE_ARMS])
def test_a_loaded_policy_is_the_same_and_its_labels_keep_their_type(arms):
    policy = itr.fit(study_of(customers(arms=arms), control=arms[0]), LINEAR, budget=0.3, **QUICK)
    policy.save("deep/er/policy")
    loaded, rows = itr.load_policy("deep/er/policy"), customers(seed=1)
    assert loaded.spec == policy.spec
    assert list(map(type, loaded.arms())) == list(map(type, policy.arms()))
    pd.testing.assert_series_equal(loaded.assign(rows), policy.assign(rows))
    pd.testing.assert_frame_equal(loaded.effects(rows), policy.effects(rows), check_exact=True)


@pytest.mark.parametrize("pattern", ["policy.json", "rules-*"])
@pytest.mark.parametrize("damage", [lambda data: data[:-40], lambda data: data.replace(b"s", b"z", 9), None])
def test_damage_is_named(policies, pattern, damage):
    policies[0].save("policy")
    [file] = Path("policy").glob(pattern)
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    with pytest.raises(itr.ItrError, match=file.name):
        itr.load_policy("policy")


def test_an_edited_value_and_a_newer_version_are_refused(policies):
    policies[0].save("policy")
    file = Path("policy/policy.json")
    manifest = json.loads(file.read_text())
    file.write_text(json.dumps(manifest, indent=4).replace("\n", "\r\n"))
    assert itr.load_policy("policy").name == "dr"
    file.write_text(json.dumps(manifest).replace('"mail"', '"call"'))
    with pytest.raises(itr.ItrError, match=r"damaged.*checksum"):
        itr.load_policy("policy")
    file.write_text(json.dumps(manifest | {"version": 99}))
    with pytest.raises(itr.ItrError, match=r"newer format version 99.*Upgrade"):
        itr.load_policy("policy")


def test_a_wrong_address_says_what_is_there(policies):
    policies[0].save("policy")
    with pytest.raises(itr.ItrError, match="is a saved policy, not a result"):
        itr.load_result("policy")
    for address, message in [
        ("nowhere", "no such folder"),
        ("carrier:/pigeon", "No installed plugin"),
        (3, "not 3"),
    ]:
        with pytest.raises(itr.ItrError, match=message):
            itr.load_policy(address)


@pytest.mark.parametrize("file", ["mine", "mine/notes.txt", "mine/policy.json"])
def test_what_is_not_a_saved_policy_is_never_replaced(policies, file):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text("{}")
    before = sorted(Path().rglob("*"))
    with pytest.raises(itr.ItrError, match="not a saved policy"):
        policies[0].save("mine")
    assert sorted(Path().rglob("*")) == before
    assert Path(file).read_text() == "{}"


def test_saving_again_replaces_only_what_was_saved(policies):
    Path("policy").mkdir()
    policies[0].save("policy")
    Path("policy/notes.txt").write_text("mine")
    policies[1].save("policy")
    assert itr.load_policy("policy").spec == policies[1].spec
    assert len(list(Path("policy").glob("rules-*"))) == 1
    assert Path("policy/notes.txt").read_text() == "mine"


def _save_until_killed(policy, folder, steps):
    """Saves in a child that is killed just before its n-th change to a file. True if it got to the end."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    changes = itertools.count()

    def count(event, arguments):
        changing = event in ("open", "os.rename", "os.remove", "os.mkdir") and "itr-" in str(arguments)
        if (changing or event == "os.remove") and next(changes) == steps:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)
    try:
        policy.save(folder)
    finally:
        os._exit(0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("replacing", [False, True])
def test_a_kill_at_any_step_leaves_the_old_save_or_the_new(policies, replacing):
    policies[0].save("warm")
    rows, seen = customers(20), []
    for steps in itertools.count():
        folder = Path(f"policy{steps}")
        if replacing:
            policies[0].save(folder)
        finished = _save_until_killed(policies[1], folder, steps)
        loaded = itr.load_policy(folder) if folder.exists() else None
        seen.append(loaded and loaded.spec.seed)
        assert not loaded or loaded.effects(rows).equals(policies[seen[-1]].effects(rows))
        policies[0].save(folder)
        assert len([file for file in folder.iterdir() if file.name != ".itr-lock"]) == 2
        if finished:
            break
    assert steps > 5
    assert list(dict.fromkeys(seen)) == [0 if replacing else None, 1]


def test_threads_may_save_and_load_one_folder_at_once(policies):
    rows = customers(20)

    def save_and_load(turn):
        policies[turn % 2].save("policy")
        loaded = itr.load_policy("policy")
        return loaded.effects(rows).equals(policies[loaded.spec.seed].effects(rows))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(save_and_load, range(24)))
    assert list(Path().iterdir()) == [Path("policy")]


def test_a_single_file_is_replaced_only_when_whole():
    file = Path("arms.csv.gz")
    file.write_text("old")
    file.chmod(0o600)
    with pytest.raises(KeyboardInterrupt), atomic_file(file) as draft:
        draft.write_text("ne")
        raise KeyboardInterrupt
    assert (file.read_text(), list(Path().iterdir())) == ("old", [file])
    with atomic_file(file) as draft:
        assert draft.name.endswith(".csv.gz")
        draft.write_text("new")
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("new", 0o600)
    with pytest.raises(itr.ItrError, match="Cannot write"), atomic_file(file / "inside"):
        pass
