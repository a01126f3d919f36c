"""Submitted and scheduled runs that succeed."""

import re

from cluster.harness import count_gpus, get_component_name, get_main_container, get_scheduling_message

import diptych
from diptych.tracking import pipeline_runs

GPU_COMPONENTS = {"features", "classifier", "train"}


def test_submit_with_promotion_makes_a_champion(model, first_training):
    run = first_training.run
    run.assert_finished_without_notification()
    assert run.process.returncode == 0
    assert (run.summary["version"], run.summary["promoted"], run.summary["data"]["kind"]) == (1, True, model.kind)
    assert diptych.audit(model.name)["version"] == 1


def test_reports_are_artifacts_in_the_pipeline_root(first_training):
    run = first_training.run
    titles = {"validate": "The data is valid", "evaluate": "Scores on", "gate": "Promoted"}
    for task_name, title in titles.items():
        assert run.read_artifact(task_name, "summary").startswith(f"# {title}")
        assert "<table" in run.read_artifact(task_name, "report")
    assert run.read_artifact("close", "outcome").startswith("# Promoted")


def test_gpu_step_is_pending_until_the_resource_is_advertised(model, first_training):
    pending_pod = first_training.pending_pod
    assert (get_component_name(pending_pod), pending_pod["status"]["phase"]) == ("features", "Pending")
    assert f"Insufficient {model.gpu_resource}" in get_scheduling_message(pending_pod)
    gpu_pods = [pod for pod in first_training.run.list_pods() if count_gpus(pod, model.gpu_resource)]
    assert {get_component_name(pod) for pod in gpu_pods} == GPU_COMPONENTS
    assert {pod["spec"]["nodeName"] for pod in gpu_pods} == {model.cluster.node_name}
    assert pending_pod["metadata"]["uid"] in {pod["metadata"]["uid"] for pod in gpu_pods}


def test_only_gpu_steps_use_the_cuda_image(model, first_training):
    config = model.cluster.config
    for pod in first_training.run.list_pods():
        expected = config.image if get_component_name(pod) in GPU_COMPONENTS else config.cpu_image or config.image
        assert get_main_container(pod)["image"] == expected


def test_deleted_training_pod_resumes_from_its_checkpoint(first_training):
    run = first_training.run
    (retry_pod,) = run.list_pods("train")
    assert retry_pod["metadata"]["uid"] != first_training.deleted_pod["metadata"]["uid"]
    assert re.search(r"resuming after epoch [1-9]", run.read_log(retry_pod))
    assert [status for step_name, status in run.list_step_statuses() if step_name == "train"] == ["KILLED", "FINISHED"]


def test_audit_identifies_the_image_and_the_kubeflow_run(model, first_training):
    run = first_training.run
    audit = diptych.audit(f"{model.name}/1")
    (train_pod,) = run.list_pods("train")
    (status,) = (status for status in train_pod["status"]["containerStatuses"] if status["name"] == "main")
    assert audit["training_image"].endswith(re.search(r"sha256:\w{64}", status["imageID"])[0])
    assert audit["code"]["kubeflow_run"] == run.run_id
    assert diptych.verify(f"{model.name}/1")["problems"] == []


def test_submit_without_promotion_finishes(model, data_url, first_training):
    run = model.start_submit(data_url).wait_for_end()
    run.assert_finished_without_notification()
    assert run.process.returncode == 0
    assert (run.summary["promoted"], run.summary["refusal"]) == (False, None)


def test_scheduled_run_on_unchanged_data_makes_no_version_and_no_gpu_pod(model, scheduled_runs):
    run = scheduled_runs.unchanged
    run.assert_finished_without_notification()
    tags = run.get_mlflow_run().data.tags
    assert (tags[pipeline_runs.VERSION_TAG], tags[pipeline_runs.CREATED_TAG]) == ("1", "False")
    pods = [(get_component_name(pod), count_gpus(pod, model.gpu_resource)) for pod in run.list_pods()]
    assert pods == [("validate", 0), ("reuse", 0), ("close", 0)]


def test_scheduled_run_on_new_data_makes_a_version_although_its_schedule_is_replaced(model, scheduled_runs):
    run = scheduled_runs.changed
    assert scheduled_runs.replacement["id"] != scheduled_runs.original["id"]
    run.assert_finished_without_notification()
    tags = run.get_mlflow_run().data.tags
    assert (tags[pipeline_runs.VERSION_TAG], tags[pipeline_runs.CREATED_TAG]) == ("2", "True")
    assert diptych.audit(model.name)["version"] == 1
    assert diptych.verify(f"{model.name}/2")["problems"] == []
