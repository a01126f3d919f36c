"""The fake Kubeflow API, which the other test directories use, must respond as the real one does."""

import kfp
import pytest
from kfp_server_api import ApiException
from support.fake_servers import FakeKubeflowApi, run_fake_server

import diptych


@pytest.fixture(params=["real", "fake"])
def endpoint(request, cluster):
    if request.param == "real":
        yield cluster.config.endpoint
        return
    with run_fake_server(FakeKubeflowApi()) as url:
        yield url


@pytest.fixture
def kubeflow(endpoint, cluster):
    return cluster.kubeflow if endpoint == cluster.config.endpoint else kfp.Client(endpoint)


@pytest.fixture
def config(endpoint, cluster):
    values = cluster.config.model_dump(mode="json", exclude_defaults=True)
    return {"cluster": values | {"endpoint": endpoint}}


def test_schedule_lifecycle(kubeflow, config, cluster):
    name = cluster.fixture_name

    def run_action(action, *data, **arguments):
        return diptych.schedule(action, *data, name=name, config=config, **arguments)

    created = run_action("create", "s3://bucket/data", cron="0 0 29 2 *")
    try:
        assert (created["state"], created["updated"]) == ("active", False)
        assert run_action("pause")["state"] == "paused"
        replaced = run_action("create", "s3://bucket/other", cron="0 1 29 2 *")
        assert (replaced["state"], replaced["updated"], replaced["data"]) == ("paused", True, "s3://bucket/other")
        resumed = run_action("resume")
        assert (resumed["state"], resumed["cron"]) == ("active", "0 1 29 2 *")
        assert [schedule["id"] for schedule in run_action("list")["schedules"] if schedule["name"] == name] == [
            resumed["id"]
        ]
    finally:
        run_action("remove")
    with pytest.raises(ApiException) as error:
        kubeflow.get_recurring_run(resumed["id"])
    assert error.value.status == 404


def test_duplicate_pipeline_name_is_a_conflict(kubeflow, config, cluster, tmp_path):
    package_path = diptych.compile(tmp_path / "pipeline.yaml", config=config)["file"]
    name = cluster.fixture_name
    pipeline_id = kubeflow.upload_pipeline(package_path, name, namespace=cluster.config.namespace).pipeline_id
    (version,) = kubeflow.list_pipeline_versions(pipeline_id).pipeline_versions
    assert version.display_name == name
    with pytest.raises(ApiException) as pipeline_error:
        kubeflow.upload_pipeline(package_path, name, namespace=cluster.config.namespace)
    with pytest.raises(ApiException) as version_error:
        kubeflow.upload_pipeline_version(package_path, name, pipeline_id)
    assert (pipeline_error.value.status, version_error.value.status) == (409, 409)
