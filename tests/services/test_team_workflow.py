"""Daily appends, drift, a slice regression, approval and a shadow comparison on an authenticated tracking server."""

import secrets
from contextlib import contextmanager

import pytest
from support.team_workflow import NAME, check_team_workflow

from diptych.registry.event_log import LOG_EXPERIMENT
from diptych.tracking.client import get_client

pytestmark = [pytest.mark.services, pytest.mark.slow]


def test_team_workflow_on_a_tracking_server(bucket, mlflow_server, tmp_path, tiny_config_file, monkeypatch):
    monkeypatch.setenv("DIPTYCH_CACHE", str(tmp_path / "cache"))
    # The user is the authenticated MLflow account, so LOGNAME must not let the author approve.
    monkeypatch.setenv("LOGNAME", "reviewer")

    @contextmanager
    def act_as_reviewer():
        password = secrets.token_hex(16)
        mlflow_server.post_as_admin("2.0/mlflow/users/create", username="reviewer", password=password)
        experiment_id = get_client().get_experiment_by_name(LOG_EXPERIMENT).experiment_id
        for resource_type, resource_id in ("experiment", experiment_id), ("registered_model", NAME):
            mlflow_server.post_as_admin(
                "3.0/mlflow/users/permissions/grant",
                username="reviewer",
                resource_type=resource_type,
                resource_id=resource_id,
                permission="EDIT",
            )
        with monkeypatch.context() as patch:
            patch.setenv("MLFLOW_TRACKING_USERNAME", "reviewer")
            patch.setenv("MLFLOW_TRACKING_PASSWORD", password)
            yield

    check_team_workflow(tmp_path / "data", tiny_config_file, act_as_reviewer)
