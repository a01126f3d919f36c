"""Audit, verification, tracing, withdrawal and purge of registered versions and their data."""
