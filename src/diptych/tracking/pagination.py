"""Iteration over MLflow's paginated search results."""

from collections.abc import Callable, Iterator
from typing import Any


def iter_search_results(search: Callable[..., Any], *arguments: Any, **options: Any) -> Iterator[Any]:
    """Yield every result of a client's `search_*` method."""
    token = None
    while True:
        page = search(*arguments, **options, page_token=token)
        yield from page
        token = page.token
        if not token:
            return
