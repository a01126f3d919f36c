import sys

import pytest

import diptych
from diptych.errors import DiptychError
from diptych.registry import signing
from diptych.utils import extras


def run_serve_command(monkeypatch):
    from diptych.cli.serve import serve

    serve("exams")


def use_s3_cache(monkeypatch):
    from diptych.utils.paths import get_local_cache_directory

    monkeypatch.setenv("DIPTYCH_CACHE", "s3://bucket/cache")
    get_local_cache_directory()


@pytest.mark.parametrize(
    ("module", "extra", "use_feature"),
    [
        ("uvicorn", "serve", run_serve_command),
        ("s3fs", "s3", lambda _: diptych.validate("s3://bucket/exams")),
        ("s3fs", "s3", use_s3_cache),
        ("model_signing", "sign", lambda _: signing._import_model_signing()),
    ],
)
def test_a_missing_extra_is_named_with_the_command_that_installs_it(monkeypatch, module, extra, use_feature):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(DiptychError, match=rf"the `{extra}` extra.*pip install .*\[{extra}]"):
        use_feature(monkeypatch)


def test_the_pip_command_uses_the_install_origin_and_never_an_index(tmp_path, monkeypatch):
    def get_pip_arguments(**origin):
        monkeypatch.setattr(extras, "get_install_origin", lambda: origin)
        with pytest.raises(DiptychError) as error:
            extras.require_extra("s3")
        return str(error.value).partition("pip install ")[2]

    monkeypatch.setitem(sys.modules, "s3fs", None)
    clone = tmp_path / "my clone"
    clone.mkdir()
    assert get_pip_arguments(url=clone.as_uri(), dir_info={}) == f"'{clone}[s3]'"
    assert get_pip_arguments(url=clone.as_uri(), dir_info={"editable": True}) == f"--editable '{clone}[s3]'"
    git = {"vcs": "git", "commit_id": "c0ffee"}
    assert get_pip_arguments(url="file:///source", vcs_info=git) == "'diptych[s3] @ git+file://localhost/source@c0ffee'"
    assert get_pip_arguments(url=(tmp_path / "deleted.whl").as_uri()) == get_pip_arguments(url="") == "'.[s3]'"


def test_an_install_from_a_git_url_records_its_commit(monkeypatch):
    from diptych.tracking import provenance

    monkeypatch.setattr(
        provenance, "get_install_origin", lambda: {"url": "file:///source", "vcs_info": {"commit_id": "c0ffee"}}
    )
    assert provenance._read_git_state() == ("c0ffee", False)
