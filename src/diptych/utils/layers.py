"""The dependency order of Diptych's packages."""

LAYERS = (
    "utils",
    "config",
    "data",
    "text",
    "encoders",
    "models",
    "monitoring",
    "retrieval",
    "evaluation",
    "training",
    "tracking",
    "registry",
    "promotion",
    "lineage",
    "execution",
    "components",
    "pipelines",
    "orchestration",
    "server",
    "cli",
)
"""A package imports only itself and the packages before it."""


def get_layer_index(package: str) -> int:
    """Return the index of `package` in `LAYERS`, or -1 for an unlisted name such as `errors` or `templates`."""
    return LAYERS.index(package) if package in LAYERS else -1
