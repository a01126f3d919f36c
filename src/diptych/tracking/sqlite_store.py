"""The embedded MLflow store: a SQLite database in the home directory.

Unlike MLflow's default setup, it can be created by concurrent processes, and the home directory can be moved.
"""

import functools
import sqlite3
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient

from diptych.errors import IntegrityError
from diptych.utils.files import write_atomically

_DATABASE_FILE = "mlflow.db"
_BUSY_TIMEOUT_SECONDS = 60
# The (table, column) pairs in which MLflow stores absolute artifact URIs.
_URI_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


@functools.cache
def open_store(directory: Path) -> MlflowClient:
    """Return a client of the store in `directory`. Create the store, or update its artifact URIs, if necessary.

    Raises:
        IntegrityError: The database is damaged, or it is missing although artifacts exist.
    """
    database = directory / _DATABASE_FILE
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / "store.lock"):
        if database.exists():
            stored_root = _read_artifact_root(database)
            current_root = get_artifact_root(directory)
            if stored_root != current_root:
                rewrite_artifact_uris(database, stored_root, current_root)
        elif any((directory / "artifacts").glob("*")):
            raise IntegrityError(f"{database} is missing. Restore it from a backup, or set another DIPTYCH_HOME.")
        else:
            _create_store(database)
    tracking_uri = get_tracking_uri(directory)
    return MlflowClient(tracking_uri, tracking_uri)


def has_database(directory: Path) -> bool:
    return (directory / _DATABASE_FILE).exists()


def get_tracking_uri(directory: Path) -> str:
    return _build_sqlite_uri(directory / _DATABASE_FILE)


def get_artifact_root(directory: Path) -> str:
    return (directory / "artifacts").as_uri()


def rewrite_artifact_uris(database: Path, old_root: str, new_root: str) -> None:
    """Replace the prefix `old_root` with `new_root` in every artifact URI of a moved or copied store."""
    with closing(sqlite3.connect(database, timeout=_BUSY_TIMEOUT_SECONDS)) as connection, connection:
        for table, column in _URI_COLUMNS:
            connection.execute(
                f"UPDATE {table} SET {column} = :new_root || substr({column}, length(:old_root) + 1) "
                f"WHERE substr({column}, 1, length(:old_root)) = :old_root",
                {"old_root": old_root, "new_root": new_root},
            )


def _create_store(database: Path) -> None:
    """Run MLflow's schema migrations on a temporary file: a partially migrated database cannot be opened."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with write_atomically(database) as temporary_path:
        SqlAlchemyStore(_build_sqlite_uri(temporary_path), get_artifact_root(database.parent)).engine.dispose()


def _read_artifact_root(database: Path) -> str:
    """Return the artifact root at the time the store was last opened. MLflow's default experiment is at ROOT/0."""
    try:
        with closing(sqlite3.connect(database, timeout=_BUSY_TIMEOUT_SECONDS)) as connection:
            row = connection.execute("SELECT artifact_location FROM experiments WHERE experiment_id = 0").fetchone()
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname not in ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR"):
            raise
        raise IntegrityError(f"{database} is damaged: {error}. Restore it from a backup.") from None
    return row[0].removesuffix("/0")


def _build_sqlite_uri(database: Path) -> str:
    from sqlalchemy import URL

    return URL.create("sqlite", database=str(database)).render_as_string()
