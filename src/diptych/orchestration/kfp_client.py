"""The client of a Kubeflow Pipelines API."""

import io
import json
import logging
import os
import re
import ssl
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import kfp
import requests
from kfp.client import ServiceAccountTokenVolumeCredentials
from kfp_server_api import ApiException
from urllib3.exceptions import HTTPError

from diptych.config.cluster import ClusterConfig
from diptych.errors import DiptychError, InputError

logger = logging.getLogger(__name__)

SUPPORTED_VERSION = (2, 18)
"""Earlier backends reject the tasks' retry policy. Later ones are accepted with a warning."""

_HEALTH_CHECK_TIMEOUT_SECONDS = 4
_AUTHENTICATION_HINT = "Set KF_PIPELINES_TOKEN, or KF_PIPELINES_SA_TOKEN_PATH in a pod, and check cluster.namespace."


def find_endpoint(cluster: ClusterConfig) -> str | None:
    """Return the API's URL as configured, or None if there is none."""
    return cluster.endpoint or os.environ.get("KF_PIPELINES_ENDPOINT") or None


def get_endpoint(cluster: ClusterConfig) -> str:
    """Return the API's URL. It is required, because KFP would default to kubectl's current context."""
    endpoint = find_endpoint(cluster) or ""
    if not endpoint.startswith(("http://", "https://")):
        raise InputError("Set cluster.endpoint or KF_PIPELINES_ENDPOINT to the http(s) URL of Kubeflow's API.")
    return endpoint.rstrip("/")


@contextmanager
def connect_to_kubeflow(cluster: ClusterConfig, *, check_version: bool = False) -> Iterator[kfp.Client]:
    """Yield a client. Within the block, stdout is discarded and API errors are converted to DiptychError.

    Args:
        check_version: Raise DiptychError if the backend is too old to run the pipeline.
    """
    endpoint = get_endpoint(cluster)
    token = os.environ.get("KF_PIPELINES_TOKEN")
    credentials = ServiceAccountTokenVolumeCredentials() if "KF_PIPELINES_SA_TOKEN_PATH" in os.environ else None
    # KFP's client ignores the environment's proxy and certificate authorities.
    ca_bundle = os.environ.get("REQUESTS_CA_BUNDLE") or ssl.get_default_verify_paths().cafile
    proxy = requests.utils.select_proxy(endpoint, requests.utils.get_environ_proxies(endpoint))
    try:
        # KFP's own health check has no timeout, and retries a rejected request for 30 s.
        bearer_token = token or (credentials and credentials._get_token())
        response = requests.get(
            f"{endpoint}/apis/v2beta1/healthz",
            headers={"Authorization": f"Bearer {bearer_token}"} if bearer_token else {},
            timeout=_HEALTH_CHECK_TIMEOUT_SECONDS,
            verify=ca_bundle or True,
        )
        is_api_response = response.ok and "json" in response.headers.get("content-type", "")
        if not is_api_response:
            raise DiptychError(
                f"{endpoint} did not return a Kubeflow API response (HTTP {response.status_code}). "
                f"{_AUTHENTICATION_HINT}"
            )
        if check_version:
            _check_backend_version(response.json().get("tag_name", "unknown"))
        with _silence_client():
            yield kfp.Client(
                endpoint, existing_token=token, credentials=credentials, ssl_ca_cert=ca_bundle, proxy=proxy
            )
    except requests.exceptions.SSLError:
        raise DiptychError(
            f"The TLS certificate of {endpoint} is not trusted. Set REQUESTS_CA_BUNDLE to its certificate authority."
        ) from None
    except (requests.RequestException, HTTPError) as error:
        raise DiptychError(f"Kubeflow does not respond at {endpoint} ({type(error).__name__}).") from None
    except ApiException as error:
        message = f"Kubeflow rejected the request (HTTP {error.status}): {_get_error_message(error)}"
        if error.status in (401, 403):
            message += f" {_AUTHENTICATION_HINT}"
        raise DiptychError(message) from None


@contextmanager
def _silence_client() -> Iterator[None]:
    # The client calls `logging.info`, which would install a root handler that prints Diptych's messages twice.
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        logging.root.removeHandler(handler)


def _check_backend_version(tag: str) -> None:
    supported = "{}.{}".format(*SUPPORTED_VERSION)
    match = re.match(r"v?(\d+)\.(\d+)\.", tag)
    version = match and (int(match[1]), int(match[2]))
    if version and version < SUPPORTED_VERSION:
        raise DiptychError(f"Kubeflow Pipelines {tag} is too old. Diptych needs {supported}.")
    if version != SUPPORTED_VERSION:
        logger.warning("Kubeflow Pipelines reports the version %r. Diptych is tested with %s.", tag, supported)


def _get_error_message(error: ApiException) -> str:
    try:
        return json.loads(error.body)["message"]
    except (TypeError, ValueError, KeyError):
        return error.reason
