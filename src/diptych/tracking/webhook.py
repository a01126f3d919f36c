"""Webhook notifications of failed runs and refused promotions."""

import logging
import os
from typing import Any

import requests

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10


def send_notification(event: str, text: str, **details: Any) -> None:
    """Post a JSON payload to DIPTYCH_WEBHOOK, if it is set. Chat services display `text`."""
    url = os.environ.get("DIPTYCH_WEBHOOK")
    if not url:
        return
    payload = {"format": 1, "event": event, "text": text, **details}
    try:
        requests.post(url, json=payload, timeout=_TIMEOUT_SECONDS).raise_for_status()
    except requests.RequestException as error:
        # The error's message contains the URL, which is a secret.
        logger.warning("The webhook was not delivered (%s). Check DIPTYCH_WEBHOOK.", type(error).__name__)
