from kfp.dsl import Markdown, Output

from diptych.components.base import component


@component
def preflight(
    job_id: str,
    settings: str,
    client_version: str,
    gpu_count: int,
    summary: Output[Markdown],
    data: str = "",
    code_digest: str = "",
) -> str:
    """Check the image, secrets, MLflow, bucket, cache, encoders and GPUs, and return the training code digest."""
    from diptych.execution.preflight import run_preflight_task
    from diptych.execution.task import initialize_task

    context = initialize_task(job_id, "preflight", settings)
    return run_preflight_task(context.config, data, client_version, code_digest, int(gpu_count), summary)
