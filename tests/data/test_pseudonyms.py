import pytest

from diptych.data.dataset import hash_record
from diptych.data.pseudonyms import check_comparable, compute_group_key, compute_group_keys, normalize_group
from diptych.data.records import Record
from diptych.errors import InputError


@pytest.mark.parametrize(
    "spellings",
    [
        ["3", "0003", "3.0", "3.00", " 3 ", "'003", "３"],
        ["0", "000"],
        ["subject-0003", "Subject-3", "SUBJECT – 03", "subject-\u200b3"],
        ["Zoë Roe", "zoe\u0308  roe"],
        ["张三", "张\u3000三"],
    ],
)
def test_spellings_of_a_group_share_a_key(spellings):
    (normalized,) = set(map(normalize_group, spellings))
    assert normalize_group(normalized) == normalized
    assert all(
        compute_group_keys(group) == {compute_group_key(group), compute_group_key(normalized)} for group in spellings
    )


def test_different_groups_stay_different():
    groups = ["1", "10", "100", "101", "11", "1.05", "1.5", "1 23", "12 3", "123", "a-1", "a1", "-1", "'"]
    assert len(set(map(normalize_group, groups))) == len(groups)


def test_group_keys_depend_on_the_secret(tmp_path, monkeypatch):
    key = compute_group_key("17")
    secret = tmp_path / "home" / "group.secret"
    assert secret.stat().st_mode & 0o777 == 0o600
    assert hash_record(Record("1", text="a cyst", group="17")) == hash_record(Record("1", text="a cyst", group="18"))
    monkeypatch.setenv("DIPTYCH_HOME", str(tmp_path / "elsewhere"))
    assert compute_group_key("17")[9:] != key[9:]
    with pytest.raises(InputError, match="DIPTYCH_GROUP_SECRET"):
        check_comparable([key])
    monkeypatch.setenv("DIPTYCH_GROUP_SECRET", secret.read_text() + "\n")
    assert compute_group_key("17") == key != compute_group_key("18")
