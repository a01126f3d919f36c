from diptych.config import Config
from diptych.orchestration.run_listing import list_runs
from diptych.tracking.pipeline_runs import PipelineRunContext, close_run, log_step_result
from diptych.tracking.step_runs import track_step
from diptych.training.result import StepResult


def test_run_of_an_earlier_release_shows_the_results_in_its_steps_params(home):
    context = PipelineRunContext("job-1", "scans", Config())
    for step_name, param in ("register", "created"), ("gate", "passed"), ("promote", "promoted"):
        with track_step(context, step_name) as step:
            log_step_result(step.run_id, StepResult(params={param: False}))
    assert list_runs("scans")[0]["outcome"] == "running"
    close_run("scans", "job-1", None)
    (run,) = list_runs("scans")
    assert (run["created"], run["gate"], run["outcome"]) == (False, "failed", "refused")
    assert list_runs("other") == []
