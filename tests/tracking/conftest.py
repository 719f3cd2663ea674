import shutil

import mlflow
import pytest

import itrplatform as itr
from tests.saving.tables import LINEAR, QUICK, customers, study_of


@pytest.fixture(scope="session")
def quick_run():
    def run(study=None, learners=LINEAR, **options):
        return itr.run(study or study_of(customers()), learners, **{"folds": 2} | QUICK | options)

    return run


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    file = tmp_path_factory.mktemp("empty") / "mlflow.db"
    mlflow.MlflowClient(f"sqlite:///{file}")
    return file


@pytest.fixture
def client(empty_database, tmp_path):
    """For the default store of this test's folder, copied because creating one takes seconds."""
    return mlflow.MlflowClient(f"sqlite:///{shutil.copy(empty_database, tmp_path)}")
