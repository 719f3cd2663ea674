import shutil

import pytest

from examples.local_stack import object_store


@pytest.fixture(scope="session")
def minio():
    if not shutil.which("minio"):
        pytest.skip("minio is not on the PATH; `source .ci/minio` installs it")


@pytest.fixture(scope="session")
def lake_settings(minio, tmp_path_factory):
    with object_store(tmp_path_factory.mktemp("lake")) as settings:
        yield settings


@pytest.fixture
def lake(lake_settings, monkeypatch, tmp_path):
    """A folder of this test's own in a real S3-compatible store."""
    for name, value in lake_settings.items():
        monkeypatch.setenv(name, value)
    return f"s3://lake/{tmp_path.name}"
