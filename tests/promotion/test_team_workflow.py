from contextlib import contextmanager

from support.team_workflow import check_team_workflow


def test_three_months_of_operation_on_the_embedded_store(home, tmp_path, tiny_config_file, monkeypatch):
    @contextmanager
    def act_as_reviewer():
        with monkeypatch.context() as patch:
            patch.setenv("LOGNAME", "reviewer")
            yield

    check_team_workflow(tmp_path / "data", tiny_config_file, act_as_reviewer)
