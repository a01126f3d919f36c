import pytest

from diptych.config import Config
from diptych.tracking.pipeline_runs import PipelineRunContext


@pytest.fixture
def context(home):
    return PipelineRunContext("job-1", "model", Config())
