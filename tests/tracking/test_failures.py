import errno
import os
import shutil
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy
import torch
from mlflow import MlflowException

from diptych.errors import BadDataError, InputError
from diptych.tracking.failures import describe_failure, print_public_traceback, translate_error


def raise_error(error):
    raise error


def describe_call(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return describe_failure(error)
    pytest.fail(f"{function} raised nothing")


def test_password_in_tracking_uri_is_redacted():
    cause, exit_code = describe_failure(MlflowException("Request to http://operator:p@ss@localhost:5000/api failed"))
    assert (cause, exit_code) == ("MLflow refused: Request to http://localhost:5000/api failed", 1)


@pytest.mark.parametrize(
    "label",
    [
        "disk is full",
        "[Errno 28] No space left on device",
        "9 requested and 0 written",
        "database disk image is malformed",
    ],
)
def test_error_messages_do_not_affect_classification(label):
    errors = [
        InputError(label),
        KeyError(label),
        FileNotFoundError(errno.ENOENT, "No such file", label),
        shutil.Error([(label, label, f"[Errno 13] Permission denied: {label!r}")]),
    ]
    assert [translate_error(error) for error in errors] == errors


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
def test_full_disk_is_detected_along_the_cause_chain(code, tmp_path):
    def write_file(*_):
        raise OSError(code, "in another language")

    def wrap_error():
        try:
            write_file()
        except OSError as error:
            raise ValueError("wrapped") from error

    (tmp_path / "source").mkdir()
    (tmp_path / "source/file").touch()
    assert "is full" in describe_call(wrap_error)[0]
    assert (
        "is full" in describe_call(shutil.copytree, tmp_path / "source", tmp_path / "copy", False, None, write_file)[0]
    )


def test_sqlite_errors_are_classified_by_code(tmp_path):
    engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/mlflow.db")
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE blobs AS SELECT zeroblob(20000)")
        assert "is full" not in describe_call(connection.exec_driver_sql, "SELECT * FROM 'disk is full'")[0]
    with engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA max_page_count = 1")
        assert "is full" in describe_call(connection.exec_driver_sql, "INSERT INTO blobs VALUES (zeroblob(99999))")[0]
    engine.dispose()
    os.truncate(tmp_path / "mlflow.db", 5000)
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as connection:
        cause, exit_code = describe_call(connection.execute, "SELECT * FROM blobs")
    assert "mlflow.db is damaged" in cause and exit_code == 3


@pytest.mark.parametrize(
    "error", [PermissionError(errno.EACCES, "denied", "Okonkwo/1.png"), OSError("Okonkwo"), RuntimeError("Okonkwo")]
)
def test_cause_contains_no_path_or_text(error):
    cause, _ = describe_call(raise_error, error)
    assert cause.startswith(type(error).__name__) and "Okonkwo" not in cause


def test_cause_keeps_operating_system_and_torch_messages():
    assert describe_call(raise_error, OSError(errno.EACCES, "", "path"))[0].endswith(os.strerror(errno.EACCES))
    assert "shapes cannot be multiplied" in describe_call(torch.nn.Linear(2, 2), torch.zeros(1, 3))[0]


def test_pod_log_has_a_traceback_without_user_data(capsys):
    record_text = "A cystic nodule."
    for error in KeyError(record_text), BadDataError(record_text, "Row 3 is invalid."):
        with pytest.raises(type(error)) as raised:
            raise error
        print_public_traceback(raised.type, raised.value, raised.tb)
    log = capsys.readouterr().err
    assert "raise error" in log and "KeyError at" in log and "Row 3 is invalid." in log
    assert record_text not in log
