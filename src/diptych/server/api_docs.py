"""The API reference page, rendered from the OpenAPI document."""

import json
from typing import Any

from diptych.data.limits import MAX_PIXELS, MAX_TEXT_CHARACTERS
from diptych.server.settings import MAX_REQUEST_BYTES, MAX_REQUEST_IMAGES, MAX_REQUEST_PIXELS
from diptych.utils.templates import render_template


def describe_api() -> str:
    """Return the OpenAPI document's description, which states the request limits."""
    return (
        "Image-text search. Requests and responses are JSON, and an error is an object with `detail`. "
        f"A request may have {MAX_REQUEST_BYTES >> 20} MiB and {MAX_REQUEST_IMAGES} images, of {MAX_PIXELS:,} pixels "
        f"each and {MAX_REQUEST_PIXELS:,} in total. A text may have {MAX_TEXT_CHARACTERS:,} characters."
    )


def render_api_reference(openapi: dict[str, Any]) -> str:
    """Render the OpenAPI document as an HTML page that loads nothing from other hosts."""
    return render_template(
        "reference.html", "diptych.server", api=openapi, format_type=_format_type, format_example=json.dumps
    )


def _format_type(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2]
    if "anyOf" in schema:
        return " or ".join(map(_format_type, schema["anyOf"]))
    if "enum" in schema:
        return " or ".join(map(json.dumps, schema["enum"]))
    if "items" in schema:
        return f"list of {_format_type(schema['items'])}"
    if isinstance(schema.get("additionalProperties"), dict):
        return f"object of {_format_type(schema['additionalProperties'])}"
    bounds = f" from {schema['minimum']:g} to {schema['maximum']:g}" if "maximum" in schema else ""
    return schema.get("type", "any") + bounds
