import pytest

from tests import fixtures


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return fixtures.write_esci(tmp_path_factory.mktemp("esci"))
