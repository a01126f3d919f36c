"""The base URL of the console's links to the MLflow UI."""

from typing import Any

from diptych.server.settings import ServerSettings
from diptych.tracking.client import get_client, strip_credentials

# The default address of `diptych ui`.
_LOCAL_URL = "http://127.0.0.1:5000"


def describe_mlflow_ui(settings: ServerSettings) -> dict[str, Any]:
    """Return the base `url`, and `is_embedded`, which is True if `url` responds only while `diptych ui` runs."""
    url = settings.mlflow_url or strip_credentials(get_client().tracking_uri)
    if url.startswith("http"):
        return {"url": url.rstrip("/"), "is_embedded": False}
    return {"url": _LOCAL_URL, "is_embedded": True}
