"""Checks for optional dependencies (pip extras), with the command that installs a missing one."""

import json
import shlex
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from diptych.errors import DiptychError

# Extra name -> (the feature that needs it, the modules that it installs).
_EXTRAS = {
    "serve": ("Serving", ("fastapi", "prometheus_client", "uvicorn")),
    "s3": ("S3 storage", ("boto3", "s3fs")),
    "sign": ("A signing or verifying key", ("model_signing",)),
}


def require_extra(extra: str) -> None:
    """Raise DiptychError, with the pip command to run, unless every module of `extra` is installed."""
    feature, modules = _EXTRAS[extra]
    if not all(find_spec(module) for module in modules):
        raise DiptychError(f"{feature} needs the `{extra}` extra. {_build_install_hint(extra, get_install_origin())}")


def require_storage_extra(location: str) -> None:
    """Raise DiptychError if `location`, a path or an object-store URL, needs an extra that is not installed."""
    if location.startswith(("s3://", "s3a://")):
        require_extra("s3")


def get_install_origin() -> dict[str, Any]:
    """Return the `direct_url.json` (PEP 610) of the installed package, or `{"url": ""}` if it has none."""
    for distribution in distributions(name="diptych"):
        if content := distribution.read_text("direct_url.json"):
            return json.loads(content)
    return {"url": ""}


def _build_install_hint(extra: str, origin: dict[str, Any]) -> str:
    # Never `pip install diptych[extra]`: Diptych is not on PyPI, where anyone could register that name.
    path = url2pathname(urlsplit(origin["url"]).path)
    if vcs_info := origin.get("vcs_info"):
        # The pip that is bundled with Python 3.11 rejects a URL without a host.
        url = origin["url"].replace("file:///", "file://localhost/")
        arguments = [f"diptych[{extra}] @ {vcs_info['vcs']}+{url}@{vcs_info['commit_id']}"]
    elif origin["url"].startswith("file:") and Path(path).exists():
        arguments = [f"{path}[{extra}]"]
        if origin.get("dir_info", {}).get("editable"):
            arguments.insert(0, "--editable")
    else:
        return f"In a clone of Diptych, run: pip install '.[{extra}]'"
    return f"Run: pip install {shlex.join(arguments)}"
