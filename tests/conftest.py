import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

SLOW_FILES = {
    "test_server.py",
    "test_faults.py",
    "test_docs.py",
    "test_loop.py",
    "test_examples.py",
    "test_cluster.py",
}


def pytest_collection_modifyitems(items):
    """Start the slow files first, so that no worker is idle while another finishes one."""
    items.sort(key=lambda item: item.path.name not in SLOW_FILES)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    """Each test runs in its own folder, with no tracking server of the developer's."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real trials, which is not part of the project."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the real trials are not beside the checkout")
    return SHARED_DATA


@pytest.fixture(scope="session")
def postgres_url():
    """The address of a throwaway PostgreSQL. `source .ci/postgres` starts one."""
    if "ITR_TEST_POSTGRES" not in os.environ:
        pytest.skip("ITR_TEST_POSTGRES is not set")
    return os.environ["ITR_TEST_POSTGRES"]


@pytest.fixture(scope="session")
def mysql_url():
    """The address of a throwaway MySQL. `source .ci/mysql` starts one."""
    if "ITR_TEST_MYSQL" not in os.environ:
        pytest.skip("ITR_TEST_MYSQL is not set")
    return os.environ["ITR_TEST_MYSQL"]


@pytest.fixture
def one_draw(monkeypatch):
    """For examples. Repeats have their own tests, and would take three times as long."""
    monkeypatch.setattr("itrplatform.pipeline.preparation._DEFAULT_REPEATS", 1)
