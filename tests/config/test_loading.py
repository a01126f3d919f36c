import pytest

from diptych.config import Config
from diptych.config.loading import resolve_config
from diptych.errors import InputError


def test_each_layer_overrides_only_the_keys_that_it_sets(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_bytes("\ufeff# 设置\r\nseed: 4\r\ngate:\r\ntrain:\r\n  epochs: 9\r\n  learning_rate: 2e-4\r\n".encode())
    config = resolve_config("small", file, ["train.epochs=2", "gate.floors={map: 0.5}", "data.image_root=007"])
    assert (config.seed, config.train.epochs, config.train.learning_rate) == (4, 2, 0.0002)
    assert (config.gate.floors, config.data.image_root) == ({"map": 0.5}, "007")
    assert config.encoders == resolve_config("small").encoders != Config().encoders


def test_mappings_and_config_objects_are_accepted():
    config = resolve_config(file=Config(seed=3), overrides={"train.epochs": 2, "encoders.siglip": None})
    assert (config.seed, config.train.epochs, config.encoders.siglip) == (3, 2, None)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", "Did you mean 'epochs'"),
        ("train.epochs=many", r"train\.epochs.*'many'"),
        ("seed", "KEY=VALUE"),
        ("gate.floors={map", "not valid YAML"),
        ("cluster.image=diptych", "NAME:TAG"),
        ("cluster.pod.cpu=two", "number of cores"),
        ("cluster.pod.cpu=0", "number of cores"),
        ("cluster.pod.shm=2GB", "with its unit"),
        ("cluster.gpu_pod.gpu_type=A100", "resource name"),
        ("cluster.pod.tolerations=[{key: gpu, effect: Never}]", "NoSchedule"),
        ("cluster.pod.node_selector={'a b': c}", "label's key"),
        ("cluster.secrets.TOKEN=no-key", "SECRET/KEY"),
        ("cluster.nodes=2", "cluster.cache"),
    ],
)
def test_an_invalid_setting_is_named_in_the_error(override, message):
    with pytest.raises(InputError, match=message):
        resolve_config(overrides=[override])


@pytest.mark.parametrize(
    "override", ["cluster.env.AWS_SECRET_ACCESS_KEY=hunter2", "cluster.tracking_uri=https://admin:hunter2@example.com"]
)
def test_a_secret_is_rejected_and_not_quoted_in_the_error(override):
    with pytest.raises(InputError) as error:
        resolve_config(overrides=[override])
    assert "hunter2" not in str(error.value)


def test_an_unknown_preset_or_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match="classic, default, small"):
        resolve_config("../tiny")
    with pytest.raises(InputError, match=r"absent\.yaml cannot be read"):
        resolve_config(file=tmp_path / "absent.yaml")


def test_a_duplicate_section_is_rejected(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text("gate:\n  floors: {map: 0.6}\nseed: 1\ngate:\n  margin: 0.1\n")
    with pytest.raises(InputError, match=r'(?s)duplicate key "gate".*line 4'):
        resolve_config(file=file)


def test_a_column_named_no_is_parsed_as_a_string(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text("data:\n  columns: {id: No}\n  resplit: yes\n")
    data = resolve_config(file=file).data
    assert (data.columns, data.resplit) == ({"id": "No"}, True)
