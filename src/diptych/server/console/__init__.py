"""The routes under /api, which the web console uses besides the search API."""
