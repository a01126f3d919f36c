import shutil

import pytest

from diptych.tracking.sqlite_store import open_store


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    directory = tmp_path_factory.mktemp("empty-store")
    open_store(directory)
    return directory / "mlflow.db"


@pytest.fixture
def empty_home(home, empty_database):
    """A home with a copy of an empty store, because running MLflow's schema migrations takes seconds."""
    home.mkdir()
    shutil.copy(empty_database, home)
    return home
