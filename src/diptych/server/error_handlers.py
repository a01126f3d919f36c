"""Conversion of exceptions to error responses, which name the cause and quote neither uploads nor server paths."""

import logging
from collections.abc import Mapping
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError

from diptych.errors import InputError
from diptych.server.model_watcher import UnavailableError
from diptych.server.security import build_error_response

logger = logging.getLogger(__name__)

_MAX_REPORTED_ERRORS = 5
_MAX_ERROR_CHARACTERS = 300
# By pydantic's error type. The placeholders are keys of the error's context.
_PREDICATES = {
    "missing": "is required",
    "greater_than_equal": "must be at least {ge}",
    "less_than_equal": "must be at most {le}",
    "too_long": "has {actual_length:,} items, and the limit is {max_length:,}",
    "too_short": "must not be empty",
    "string_too_long": "must have at most {max_length:,} characters",
    "string_pattern_mismatch": "must match {pattern}",
    "literal_error": "must be {expected}",
    "finite_number": "must be a finite number",
    **dict.fromkeys(("string_type", "string_unicode"), "must be a Unicode string"),
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "must be an integer"),
    **dict.fromkeys(("float_type", "float_parsing"), "must be a number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "must be true or false"),
    **dict.fromkeys(("dict_type", "model_type", "model_attributes_type"), "must be a JSON object"),
    "list_type": "must be a list",
}


async def handle_validation_error(_: Request, error: RequestValidationError) -> Response:
    """Respond with 422. FastAPI's default handler would echo the input, uploads included."""
    field_errors = error.errors()[:_MAX_REPORTED_ERRORS]
    messages = (_describe_field_error(field_error)[:_MAX_ERROR_CHARACTERS] for field_error in field_errors)
    return build_error_response(422, " ".join(messages))


async def handle_error(_: Request, error: Exception) -> Response:
    """Respond to a DiptychError or an MlflowException: 422 for invalid input, and otherwise 503."""
    if isinstance(error, InputError):
        return build_error_response(422, str(error))
    if isinstance(error, UnavailableError):
        return build_error_response(503, str(error))
    logger.warning("%s", error)
    return build_error_response(503, "The registry or the storage cannot be accessed. The server's log says why.")


def _describe_field_error(field_error: Mapping[str, Any]) -> str:
    context = field_error.get("ctx", {})
    # The first element is "body", "query" or "path".
    path = field_error["loc"][1:]
    if field_error["type"] == "json_invalid":
        return f"The body is not valid JSON: {context['error']} at character {path[0]}."
    if isinstance(field_error.get("input"), bytes):
        return "Send the body with the header `Content-Type: application/json`."
    subject = f"`{'.'.join(map(str, path))}`" if path else "The body"
    if predicate := _PREDICATES.get(field_error["type"]):
        return f"{subject} {predicate.format(**context)}."
    return f"{subject} is invalid: {field_error['msg'].removeprefix('Value error, ')}"
