"""Inspection of pipeline runs."""

from diptych.execution.specs import STEP_SPECS
from diptych.tracking.client import get_client

CACHEABLE_STEPS = [name for name, spec in STEP_SPECS.items() if spec.is_cacheable]


def list_reused_steps(summary):
    return [step["name"] for step in summary["steps"] if step["reused"]]


def get_step_run(summary, name):
    return get_client().get_run(next(step["run_id"] for step in summary["steps"] if step["name"] == name))
