"""The MLflow client, for the embedded store in the home directory or for a tracking server."""

import functools
import getpass
import logging
import os
import re
import time
from urllib.parse import urlsplit

import requests
from mlflow import MlflowClient, MlflowException
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request

from diptych.errors import DiptychError, InputError
from diptych.tracking import sqlite_store
from diptych.utils.paths import get_home_directory

_MODEL_NAME_PATTERN = re.compile(r"\w[\w.-]{0,99}")
_HEALTH_CHECK_TIMEOUT_SECONDS = 3
_CONNECT_TIMEOUT_SECONDS = 120
_RETRY_INTERVAL_SECONDS = 3

# With this factor, MLflow's own retries last about _CONNECT_TIMEOUT_SECONDS and detect a restarted server sooner.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "1")
# This logger prints the traceback of each database error that MLflow then raises.
logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)


class ServerUnavailableError(DiptychError):
    """The tracking server did not respond, or responded with HTTP 5xx. A retry may succeed."""


def get_client() -> MlflowClient:
    """Return a cached client whose store was reachable when it was created.

    MLflow's global tracking URI is not set. Pass the client's `tracking_uri` to MLflow functions that need one.
    """
    if is_embedded():
        return sqlite_store.open_store(get_home_directory())
    return _get_remote_client(os.environ["MLFLOW_TRACKING_URI"])


def wait_for_client() -> MlflowClient:
    """Return a client, retrying for up to 120 s so that a running pipeline survives a server restart.

    Raises:
        ServerUnavailableError: The timeout expired.
    """
    deadline = time.monotonic() + _CONNECT_TIMEOUT_SECONDS
    while True:
        try:
            return get_client()
        except ServerUnavailableError:
            if time.monotonic() > deadline:
                raise
            time.sleep(_RETRY_INTERVAL_SECONDS)


def check_reachable() -> None:
    """Raise within seconds if the tracking server is unreachable. MLflow's own retries take minutes."""
    tracking_uri = get_client().tracking_uri
    if tracking_uri.startswith("http"):
        _check_server(tracking_uri)


def is_embedded() -> bool:
    """Return whether runs are tracked in the home directory's SQLite store."""
    tracking_uri = os.environ.get("MLFLOW_TRACKING_URI")
    if not tracking_uri:
        return True
    return tracking_uri.startswith("sqlite:") and tracking_uri == sqlite_store.get_tracking_uri(get_home_directory())


def get_current_user() -> str:
    """Return the user that the tracking server authenticated, or else the operating system user."""
    tracking_uri = get_client().tracking_uri
    if tracking_uri.startswith("http"):
        response = _request_endpoint(tracking_uri, "users/current", max_retries=6)
        if response.ok:
            return response.json()["user"]["username"]
        if response.status_code != 404:  # A server without authentication lacks this endpoint.
            raise DiptychError(
                f"{strip_credentials(tracking_uri)} did not return the current user (HTTP {response.status_code})."
            )
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # Pods often run under a uid with no passwd entry.
        return f"uid {os.getuid()}"


def get_or_create_experiment(name: str) -> str:
    """Return the id of the experiment `name`. Concurrent processes may race to create it."""
    mlflow = get_client()
    experiment = mlflow.get_experiment_by_name(name)
    if experiment is None:
        artifact_root = sqlite_store.get_artifact_root(get_home_directory()) if is_embedded() else None
        try:
            return mlflow.create_experiment(name, artifact_root)
        except MlflowException:
            experiment = mlflow.get_experiment_by_name(name)
            if experiment is None:
                raise
    if experiment.lifecycle_stage != "active":
        raise DiptychError(
            f"The MLflow experiment {name!r} was deleted. "
            f"Restore it with `mlflow experiments restore -x {experiment.experiment_id}`."
        )
    return experiment.experiment_id


def validate_model_name(name: str) -> str:
    """Return the model name `name`, or raise InputError if it is unsafe in a path, a model URI or a filter string."""
    if not _MODEL_NAME_PATTERN.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a model. Use up to 100 letters, digits, dots, dashes and underscores, "
            "starting with a letter or a digit."
        )
    return name


def strip_credentials(uri: str) -> str:
    """Return `uri` without its user name and password."""
    scheme, netloc, *_ = urlsplit(uri)
    if scheme in ("abfs", "abfss", "az") and ":" not in netloc:  # Azure's CONTAINER@ACCOUNT has no credentials.
        return uri
    return uri.replace(netloc, netloc.rpartition("@")[2], 1)


@functools.cache
def _get_remote_client(tracking_uri: str) -> MlflowClient:
    if tracking_uri.startswith("http"):
        _check_server(tracking_uri)
    elif "://" not in tracking_uri:
        raise InputError(
            f"MLFLOW_TRACKING_URI={tracking_uri!r} has no scheme. Use the server's full URL, starting with https://."
        )
    return MlflowClient(tracking_uri, tracking_uri)


def _check_server(tracking_uri: str) -> None:
    response = _request_endpoint(tracking_uri, "experiments/search?max_results=1", max_retries=0)
    public_uri = strip_credentials(tracking_uri)
    if response.status_code in (401, 403):
        raise DiptychError(
            f"The MLflow server at {public_uri} rejected the credentials. "
            "Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
        )
    if not response.ok or "json" not in response.headers.get("content-type", ""):
        error_type = ServerUnavailableError if response.status_code >= 500 else DiptychError
        raise error_type(
            f"{public_uri} did not return an MLflow API response (HTTP {response.status_code}). "
            "Check MLFLOW_TRACKING_URI."
        )


def _request_endpoint(tracking_uri: str, endpoint: str, max_retries: int) -> requests.Response:
    try:
        return http_request(
            get_default_host_creds(tracking_uri),
            f"/api/2.0/mlflow/{endpoint}",
            "GET",
            max_retries=max_retries,
            timeout=_HEALTH_CHECK_TIMEOUT_SECONDS,
            raise_on_status=False,
        )
    except MlflowException as error:
        raise ServerUnavailableError(
            f"No MLflow server responds at {strip_credentials(tracking_uri)}. "
            "Start it, correct MLFLOW_TRACKING_URI, or unset the variable to use the embedded store."
        ) from error
