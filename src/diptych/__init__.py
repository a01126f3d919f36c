"""Retrain, gate, serve and audit image-text retrieval models."""

import importlib
import os
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Dependencies read these variables on import, so they are set before any dependency is imported.
os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    GX_ANALYTICS_ENABLED="false",
    HF_HUB_DISABLE_TELEMETRY="1",
)
# MLflow would print each run's URL to stdout, which belongs to the calling program and may hold JSON.
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")

# The module of each public function. It is imported on first access, because its dependencies take seconds to load.
_PUBLIC_FUNCTIONS = {
    "validate": "orchestration.validation",
    "run": "orchestration.local",
    "reproduce": "orchestration.reproduce",
    "clean": "orchestration.cleanup",
    "compile": "orchestration.cluster",
    "submit": "orchestration.cluster",
    "schedule": "orchestration.schedules",
    "load": "registry.loading",
    "embed": "orchestration.batch_inference",
    "evaluate": "orchestration.batch_inference",
    "reindex": "orchestration.reindex",
    "gate": "promotion.gate",
    "sign": "registry.log_signing",
    "promote": "promotion.transitions",
    "rollback": "promotion.transitions",
    "history": "lineage.history",
    "withdraw": "lineage.withdraw",
    "withdrawals": "lineage.purge.operations",
    "purge": "lineage.purge.operations",
    "audit": "lineage.audit",
    "verify": "lineage.verification",
    "trace": "lineage.tracing",
    "policy": "promotion.approval",
    "approve": "promotion.approval",
    "tune": "orchestration.tuning",
    "retire": "promotion.retirement",
    "feedback": "orchestration.feedback",
    "inspect": "orchestration.inspection",
    "preflight": "orchestration.preflight",
}

# A literal list, because type checkers and editors do not evaluate a computed one.
__all__ = [
    "approve",
    "audit",
    "clean",
    "compile",
    "embed",
    "evaluate",
    "feedback",
    "gate",
    "history",
    "inspect",
    "load",
    "policy",
    "preflight",
    "promote",
    "purge",
    "reindex",
    "reproduce",
    "retire",
    "rollback",
    "run",
    "schedule",
    "sign",
    "submit",
    "trace",
    "tune",
    "validate",
    "verify",
    "withdraw",
    "withdrawals",
]

if TYPE_CHECKING:
    from diptych.lineage.audit import audit
    from diptych.lineage.history import history
    from diptych.lineage.purge.operations import purge, withdrawals
    from diptych.lineage.tracing import trace
    from diptych.lineage.verification import verify
    from diptych.lineage.withdraw import withdraw
    from diptych.orchestration.batch_inference import embed, evaluate
    from diptych.orchestration.cleanup import clean
    from diptych.orchestration.cluster import compile, submit
    from diptych.orchestration.feedback import feedback
    from diptych.orchestration.inspection import inspect
    from diptych.orchestration.local import run
    from diptych.orchestration.preflight import preflight
    from diptych.orchestration.reindex import reindex
    from diptych.orchestration.reproduce import reproduce
    from diptych.orchestration.schedules import schedule
    from diptych.orchestration.tuning import tune
    from diptych.orchestration.validation import validate
    from diptych.promotion.approval import approve, policy
    from diptych.promotion.gate import gate
    from diptych.promotion.retirement import retire
    from diptych.promotion.transitions import promote, rollback
    from diptych.registry.loading import load
    from diptych.registry.log_signing import sign
else:
    # Hidden from type checkers, which would otherwise accept any attribute name.
    def __getattr__(name: str) -> Any:
        if name not in _PUBLIC_FUNCTIONS:
            raise AttributeError(f"module 'diptych' has no attribute {name!r}")
        return getattr(importlib.import_module(f"diptych.{_PUBLIC_FUNCTIONS[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
