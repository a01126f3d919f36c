"""MLflow's web interface on the embedded store."""

import logging
import os
import sys

from diptych.tracking import client, sqlite_store
from diptych.utils.paths import get_home_directory

logger = logging.getLogger(__name__)


def serve_ui(port: int) -> None:
    """Replace this process with an MLflow server on `port`. It has no authentication, so it binds to loopback."""
    tracking_uri = client.get_client().tracking_uri
    if tracking_uri.startswith("http"):
        logger.info("Runs are on the tracking server at %s", client.strip_credentials(tracking_uri))
        return
    logger.info("MLflow will be at http://127.0.0.1:%d in a few seconds. Ctrl-C stops it.", port)
    options = [
        "--host=127.0.0.1",
        f"--port={port}",
        "--workers=1",
        "--no-serve-artifacts",
        f"--default-artifact-root={sqlite_store.get_artifact_root(get_home_directory())}",
        "--uvicorn-opts=--log-level=warning",
    ]
    # MLflow's job runner, which Diptych does not use, would add 30 s of startup and 2 GB of memory.
    variables = {"MLFLOW_BACKEND_STORE_URI": tracking_uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", "server", *options], os.environ | variables)
