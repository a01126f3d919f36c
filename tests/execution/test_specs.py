import importlib
import inspect
import pkgutil
from operator import attrgetter

import fsspec
import pytest
from support.pipeline_runs import CACHEABLE_STEPS

from diptych.components.register import register
from diptych.config import Config
from diptych.errors import InputError
from diptych.execution.specs import STEP_SPECS


@pytest.mark.parametrize("step_name", CACHEABLE_STEPS)
def test_spec_matches_its_function_and_component(step_name):
    spec = STEP_SPECS[step_name]
    keywords = ["dataset", "config", "output_directory", *spec.inputs]
    if spec.is_resumable:
        keywords.append("checkpoint_location")
    inspect.signature(pkgutil.resolve_name(spec.entry_point)).bind(**dict.fromkeys(keywords))
    attrgetter(*spec.config_keys)(Config())

    component = getattr(importlib.import_module(f"diptych.components.{step_name}"), step_name)
    assert list_artifact_inputs(component) == ["dataset", *spec.inputs]
    assert ("node_count" in component.component_spec.inputs) == spec.is_distributed


def test_register_component_receives_every_output():
    output_names = [spec.output_name for spec in STEP_SPECS.values() if spec.output_name]
    assert list_artifact_inputs(register) == ["dataset", *output_names]


def test_lexicon_is_keyed_by_content_in_any_storage(tmp_path):
    def get_key(location):
        config = Config(vocabulary={"lexicon": str(location)})
        return STEP_SPECS["vocabulary"].get_external_state(config, "procedure")

    (tmp_path / "names.txt").write_bytes(b"egg\n")
    for name, content in ("same", b"egg\n"), ("other", b"oil\n"):
        fsspec.filesystem("memory").pipe_file(f"/lexicons/{name}", content)
    assert get_key("memory://lexicons/same") == get_key(tmp_path / "names.txt") != get_key("memory://lexicons/other")
    with pytest.raises(InputError, match="absent does not exist"):
        get_key("memory://lexicons/absent")


def list_artifact_inputs(component):
    return [name for name, spec in component.component_spec.inputs.items() if spec.type.startswith("system.")]
