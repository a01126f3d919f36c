import logging
import os

from diptych.utils.logs import configure_logging


def test_each_message_is_printed_once_to_stderr_and_a_warning_has_its_level(capsys):
    configure_logging()
    configure_logging()
    logger = logging.getLogger("diptych.example")
    logger.debug("hidden")
    logger.info("[bold]id[/bold]")
    logger.warning("%d records were skipped", 3)
    assert capsys.readouterr() == ("", "[bold]id[/bold]\nWARNING: 3 records were skipped\n")


def test_dependencies_log_only_errors_unless_the_user_has_set_a_level(monkeypatch, caplog):
    monkeypatch.delenv("MLFLOW_LOGGING_LEVEL")
    monkeypatch.setenv("TRANSFORMERS_VERBOSITY", "info")
    with caplog.at_level(logging.INFO, "mlflow"), caplog.at_level(logging.INFO, "transformers"):
        configure_logging()
        assert (os.environ["MLFLOW_LOGGING_LEVEL"], logging.getLogger("mlflow").level) == ("ERROR", logging.ERROR)
        assert (os.environ["TRANSFORMERS_VERBOSITY"], logging.getLogger("transformers").level) == ("info", logging.INFO)
