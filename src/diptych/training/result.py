"""The return value of a pipeline step."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class StepResult:
    """What a step logs to MLflow. Its artifacts are the files in its output directory."""

    params: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    curves: dict[str, list[float]] = field(default_factory=dict)
    """Metrics with one value per epoch."""
